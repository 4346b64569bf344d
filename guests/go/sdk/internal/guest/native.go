//go:build !wasip1

package guest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log"
	"sync"
)

// These functions replace the host's imports in native builds, so that editors and go test work on a module's code.

// Log replaces logging.log.
func Log(level uint32, message string) {
	log.Println([...]string{"debug:", "info:", "warn:", "error:"}[level], message)
}

// SHA256 replaces crypto.sha256.
func SHA256(message string) string {
	digest := sha256.Sum256([]byte(message))
	return hex.EncodeToString(digest[:])
}

// HMACSHA256 replaces crypto.hmac-sha256.
func HMACSHA256(secret, message string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(message))
	return hex.EncodeToString(mac.Sum(nil))
}

// TestTables maps a table's name to a map[string]string, which has the JSON of each row by key.
var TestTables sync.Map

// GetRow replaces tables.get.
func GetRow(table, key string) (json string, isFound bool, err error) {
	rows, isDefined := TestTables.Load(table)
	if !isDefined {
		return "", false, fmt.Errorf("the table %q is not defined; call wasmweir.SetTableRows in the test", table)
	}
	json, isFound = rows.(map[string]string)[key]
	return json, isFound, nil
}
