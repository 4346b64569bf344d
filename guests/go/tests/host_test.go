package tests

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"wasmweir"
	"wasmweir/internal/guest"
)

type (
	emptyStruct        = struct{}
	valueRecord[V any] struct {
		Value V `json:"value"`
	}
)

// loadModule clears the registrations, calls register and initializes the module. It returns the declared
// paths or the error message.
func loadModule(config string, register func()) (paths []string, errorMessage string) {
	guest.Registered = nil
	register()
	paths, failure := guest.Init(config)
	if failure != nil {
		return nil, failure.Message
	}
	declaredTree = buildTree(paths)
	return paths, ""
}

func mustLoadModule(t testing.TB, register func()) {
	t.Helper()
	if _, errorMessage := loadModule("{}", register); errorMessage != "" {
		t.Fatal(errorMessage)
	}
}

func keepAll[R, C any]() {
	wasmweir.Filter(func(R, C) (bool, error) { return true, nil })
}

// treeNode is a node of the tree of declared paths. A leaf has nil children.
type treeNode struct {
	name     string
	children []*treeNode
}

// declaredTree is the tree of the loaded module.
var declaredTree *treeNode

var pathSegmentPattern = regexp.MustCompile(`\["([^"]*)"\]|(\w+)`)

func buildTree(paths []string) *treeNode {
	root := &treeNode{children: []*treeNode{}}
	for _, path := range paths {
		node := root
		for depth, match := range pathSegmentPattern.FindAllStringSubmatch(path, -1) {
			name := match[1] + match[2]
			index := slices.IndexFunc(node.children, func(child *treeNode) bool { return child.name == name })
			if index < 0 {
				// Prepends, so that the order of the nodes differs from that of the fields.
				index, node.children = 0, slices.Insert(node.children, 0, &treeNode{name: name})
			}
			if node = node.children[index]; depth == 0 && name == "key" {
				break
			}
		}
	}
	return root
}

func (n *treeNode) listPreorder() []*treeNode {
	nodes := []*treeNode{n}
	for _, child := range n.children {
		nodes = append(nodes, child.listPreorder()...)
	}
	return nodes
}

// classifyValue returns the tag and the number of the slot for a JSON text. An empty text is a missing value.
func classifyValue(text string) (tag uint32, number uint64) {
	if index := slices.Index([]string{"", "null", "false", "true"}, text); index >= 0 {
		return uint32(index), 0
	}
	switch {
	case text[0] == '"' && !strings.Contains(text, `\`):
		return 6, 0
	case text[0] == '"':
		return 7, 0
	case text[0] == '[':
		return 8, 0
	case text[0] == '{':
		return 9, 0
	}
	if integer, err := strconv.ParseInt(text, 10, 64); err == nil && text != "-0" {
		return 4, uint64(integer)
	}
	float, _ := strconv.ParseFloat(text, 64)
	return 5, math.Float64bits(float)
}

// encodeEnvelopes returns the slots buffer for envelopes, projected to declaredTree.
func encodeEnvelopes(envelopes ...string) string {
	nodes := declaredTree.listPreorder()
	textOffset := 8 + len(nodes)*(12+16*len(envelopes))
	var table, texts []byte
	appendWords := func(words ...uint32) { table, _ = binary.Append(table, binary.LittleEndian, words) }
	appendText := func(text string) uint32 {
		texts = append(texts, text...)
		return uint32(textOffset + len(texts) - len(text))
	}
	appendWords(uint32(len(nodes)), uint32(len(envelopes)))
	for _, node := range nodes {
		appendWords(appendText(node.name), uint32(len(node.name)), uint32(len(node.listPreorder())-1))
	}
	var appendSlots func(node *treeNode, text string)
	appendSlots = func(node *treeNode, text string) {
		var members map[string]json.RawMessage
		tag, number := classifyValue(text)
		if tag == 9 && node.children != nil {
			if err := json.Unmarshal([]byte(text), &members); err != nil {
				panic(err)
			}
			tag, text = 10, ""
		}
		appendWords(appendText(text), uint32(len(text))*16+tag, uint32(number), uint32(number>>32))
		for _, child := range node.children {
			member, found := members[child.name]
			if !found && node == declaredTree {
				member = []byte("null")
			}
			appendSlots(child, string(member))
		}
	}
	for _, envelope := range envelopes {
		appendSlots(declaredTree, envelope)
	}
	return string(append(table, texts...))
}

func encodeValues(values ...string) string {
	envelopes := make([]string, len(values))
	for i, value := range values {
		envelopes[i] = `{"value":` + value + `}`
	}
	return encodeEnvelopes(envelopes...)
}

// runBatch returns each record's operations, each as its code followed by its operand.
func runBatch(batch string) [][]string {
	return parseOperations(guest.ProcessBatch(batch))
}

func parseOperations(encoded []byte) (records [][]string) {
	output := bytes.NewBuffer(encoded)
	var operations []string
	for output.Len() > 0 {
		switch code := string(output.Next(1)); code {
		case ".":
			records, operations = append(records, operations), nil
		case "U", "T", "k", "w":
			operations = append(operations, code)
		default:
			operations = append(operations, code+string(output.Next(int(binary.LittleEndian.Uint32(output.Next(4))))))
		}
	}
	if operations != nil {
		panic("the output's last record is not terminated")
	}
	return records
}

// runMapper returns, for each record, its emitted values or "error: " and its failure message.
func runMapper[V any](t *testing.T, transform func(V, *wasmweir.Emitter), values ...string) []string {
	t.Helper()
	mustLoadModule(t, func() {
		wasmweir.Mapper(func(record valueRecord[V], _ emptyStruct, emit *wasmweir.Emitter) error {
			transform(record.Value, emit)
			return nil
		})
	})
	records := runBatch(encodeValues(values...))
	assertEqual(t, len(records), len(values))
	results := make([]string, len(values))
	for i, operations := range records {
		for _, operation := range operations {
			switch operation[0] {
			case 'J':
				results[i] += operation[1:]
			case '!':
				results[i] += "error: " + operation[1:]
			case 'U', 'T', 'B':
				results[i] += "event"
			}
		}
	}
	return results
}

// decodeValues decodes each value as a V and returns it formatted by fmt.Sprint.
func decodeValues[V any](t *testing.T, values ...string) []string {
	t.Helper()
	return runMapper(t, func(value V, emit *wasmweir.Emitter) { emit.Value(fmt.Sprint(value)) }, values...)
}

func encodeValue(t *testing.T, value any) string {
	t.Helper()
	return runMapper(t, func(_ any, emit *wasmweir.Emitter) { emit.Value(value) }, "null")[0]
}

func assertEqual[T any](t *testing.T, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("\n  actual %#v\nexpected %#v", actual, expected)
	}
}

func assertContains(t *testing.T, actual, expected string) {
	t.Helper()
	if !strings.Contains(actual, expected) {
		t.Errorf("%q does not contain %q", actual, expected)
	}
}
