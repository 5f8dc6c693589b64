package filter

import (
	"bytes"
	"maps"

	"github.com/go-json-experiment/json/jsontext"
)

// Patch returns metadata without the keys of unset, and with the members of set. Both objects
// must be valid and compact. The other members keep their place, and all values their spelling.
func Patch(metadata, set []byte, unset []string) []byte {
	changes := map[string]jsontext.Value{} // nil drops the key, as it does once it has been written
	for _, key := range unset {
		changes[key] = nil
	}
	maps.Insert(changes, items(set))
	patched := append(make([]byte, 0, len(metadata)+len(set)), '{')
	for _, source := range [][]byte{metadata, set} {
		for key, value := range items(source) {
			if changed, isChanged := changes[key]; isChanged {
				value = changed
				changes[key] = nil
			}
			if value != nil {
				patched = append(append(append(appendQuoted(patched, key), ':'), value...), ',')
			}
		}
	}
	return append(bytes.TrimSuffix(patched, []byte{','}), '}')
}
