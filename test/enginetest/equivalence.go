package enginetest

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
)

// Equivalent is what $equiv means, for JSON that was decoded with json.Number.
func Equivalent(a, b any) bool {
	switch a := a.(type) {
	case []any:
		b, isArray := b.([]any)
		return isArray && slices.EqualFunc(a, b, Equivalent)
	case map[string]any:
		b, isObject := b.(map[string]any)
		return isObject && maps.EqualFunc(a, b, Equivalent)
	}
	if x, y := binaryValue(a), binaryValue(b); x != nil && y != nil {
		return x.Cmp(y) == 0
	}
	return a == b
}

// binaryValue returns nil for what is neither a number nor a boolean.
func binaryValue(v any) *big.Float {
	switch v := v.(type) {
	case bool:
		return big.NewFloat(map[bool]float64{true: 1}[v])
	case json.Number:
		if integer, ok := new(big.Int).SetString(string(v), 10); ok {
			return new(big.Float).SetInt(integer)
		}
		float, _ := v.Float64() // infinite if it is too large
		return big.NewFloat(float)
	}
	return nil
}
