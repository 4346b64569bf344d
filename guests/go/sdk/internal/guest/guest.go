// Package guest dispatches the host's calls to the function that the user registered.
package guest

import (
	"errors"
	"fmt"
)

// Header is one header of a record. Value is nil only if the header is null.
type Header struct {
	Name  string
	Value []byte
}

// Encoded is one record for a decoder.
type Encoded struct {
	Headers []Header
	Value   []byte
}

// Decoded is one record's JSON values, unless Failure is set.
type Decoded struct {
	Values  []string
	Failure *Failure
}

// Module is a configured function. It sets the one function for its kind, and Paths unless it is a decoder.
type Module struct {
	Paths             []string
	ProcessBatch      func(batch string) []byte
	ProcessWithStates func(batch, states string) []byte
	Decode            func(topic string, records []Encoded) []Decoded
}

// Registration is a registered function that is not yet configured.
type Registration struct {
	Kind      string
	Function  any
	Configure func(config string) (Module, error)
}

var (
	// Kind is the module kind being built, if set with the linker flag -X.
	Kind string
	// Registered must have exactly one entry when the host calls Init.
	Registered []Registration

	// StateVersion is the version of the states that a processor writes.
	StateVersion uint32
	// Migration is nil unless a processor has a migration. Like StateVersion, it is set before Init.
	Migration func(version uint32, state string) (string, error)

	module Module
)

// Init implements setup.init. paths is nil for a decoder.
func Init(config string) (paths []string, failure *Failure) {
	resumeGC()
	defer pauseGC()
	failure = CatchFailure(func() error { return configureModule(config) })
	return module.Paths, failure
}

func configureModule(config string) (err error) {
	if len(Registered) != 1 {
		return errors.New("call exactly one of wasmweir.Filter, Mapper, Processor and Decoder, " +
			"from func init: func main never runs")
	}
	registered := Registered[0]
	if Kind != "" && Kind != registered.Kind {
		return fmt.Errorf("the module was built as a %s, but its code registers a %s", Kind, registered.Kind)
	}
	module, err = registered.Configure(config)
	return err
}

// ProcessBatch implements filter.select and mapper.transform. The result is valid until the next call.
func ProcessBatch(batch string) []byte {
	resumeGC()
	defer pauseGC()
	return module.ProcessBatch(batch)
}

// ProcessWithStates implements processor.process. The result is valid until the next call.
func ProcessWithStates(batch, states string) []byte {
	resumeGC()
	defer pauseGC()
	return module.ProcessWithStates(batch, states)
}

// Migrate implements migration.migrate.
func Migrate(version uint32, state string) (migrated string, failure *Failure) {
	if Migration == nil {
		return "", &Failure{"the processor has no migration: register one with Migrate"}
	}
	resumeGC()
	defer pauseGC()
	failure = CatchFailure(func() (err error) {
		migrated, err = Migration(version, state)
		return err
	})
	return migrated, failure
}

// Decode implements decoder.decode.
func Decode(topic string, records []Encoded) []Decoded {
	resumeGC()
	defer pauseGC()
	return module.Decode(topic, records)
}
