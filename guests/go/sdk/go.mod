module wasmweir

go 1.26
