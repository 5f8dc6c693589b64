package model

import (
	"encoding/json"
	"strings"
)

type object = map[string]any

// raw is JSON that keeps its spelling.
type raw string

func (r raw) MarshalJSON() ([]byte, error) { return []byte(r), nil }

func (r *raw) UnmarshalJSON(data []byte) error {
	*r = raw(data)
	return nil
}

func encode(v any) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// value decodes r so that two results are deeply equal when they are the same under the rules.
func (r raw) value() (v any) {
	decoder := json.NewDecoder(strings.NewReader(string(r)))
	decoder.UseNumber()
	if err := decoder.Decode(&v); err != nil {
		panic(err)
	}
	return normalised(v)
}
