// The name lets the tests import the SDK's internal packages, in order to act as the host.
module wasmweir/tests

go 1.26

require wasmweir v0.0.0

replace wasmweir => ../sdk
