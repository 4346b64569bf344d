package main

import (
	"errors"
	"time"

	"wasmweir"
)

type Config struct {
	Secret string `json:"secret"`
}

func mapRecord(record wasmweir.Record[any], config Config, emit *wasmweir.Emitter) error {
	op := record.Headers["op"]
	if op == nil {
		return errors.New("no op")
	}
	value, _ := record.Value.(wasmweir.Object)
	switch *op {
	case "keep":
		emit.Unchanged()
	case "drop":
	case "echo":
		emit.Value(record.Value)
	case "wrap":
		emit.Value(wasmweir.Object{
			{Name: "n", Value: value.Get("n")},
			{Name: "text", Value: value.Get("text").(string) + "é✓"},
		})
	case "bytes":
		emit.Bytes([]byte{0x00, 0xff, 0x10})
	case "tombstone":
		emit.Tombstone()
	case "explode":
		for _, item := range value.Get("items").([]any) {
			emit.Value(item)
		}
	case "edit":
		number := []rune(value.Get("card").(wasmweir.Object).Get("number").(string))
		emit.Unchanged().
			Set("value.card.last4", string(number[max(0, len(number)-4):])).
			Remove("value.card.number").
			Set("value.copy", value.Get("n"))
	case "hash":
		emit.Unchanged().Set("value.email", wasmweir.HMACSHA256(config.Secret, value.Get("email").(string)))
	case "sha256":
		emit.Value(wasmweir.SHA256(value.Get("text").(string)))
	case "table":
		row, isFound, err := wasmweir.Table[any](value.Get("table").(string)).Get(value.Get("key"))
		if err != nil {
			return err
		}
		if isFound {
			emit.Value(row)
		} else {
			emit.Tombstone()
		}
	case "meta":
		emit.Unchanged().
			Key("k2").
			Header("a", "1").
			HeaderBytes("b", []byte{0x00, 0xff}).
			NullHeader("c").
			RemoveHeader("op").
			Timestamp(time.UnixMilli(1700000000000)).
			Name("renamed").
			Tag("t", "v")
	case "binary-key":
		emit.Unchanged().KeyBytes([]byte{0x00, 0x04, 0xd2})
	case "no-key":
		emit.Unchanged().NoKey()
	case "envelope":
		emit.Value(wasmweir.Object{
			{Name: "key", Value: record.Key},
			{Name: "topic", Value: record.Topic},
			{Name: "partition", Value: record.Partition},
			{Name: "offset", Value: record.Offset},
			{Name: "timestamp", Value: record.Timestamp},
		})
	case "log":
		wasmweir.LogWarn("hello from a module")
		emit.Unchanged()
	case "fail":
		return errors.New("asked to fail")
	default:
		return errors.New("unknown op")
	}
	return nil
}

func init() { wasmweir.Mapper(mapRecord) }

func main() {}
