package model

import (
	"cmp"
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// normalised gives each number one spelling: an integer all its digits, a float an exponent.
func normalised(v any) any {
	switch v := v.(type) {
	case json.Number:
		if integer, ok := new(big.Int).SetString(string(v), 10); ok {
			return json.Number(integer.String())
		}
		float, _ := v.Float64()
		if float == 0 {
			float = 0 // drops the sign
		}
		return json.Number(strconv.FormatFloat(float, 'e', -1, 64))
	case []any:
		for i := range v {
			v[i] = normalised(v[i])
		}
	case object:
		for key := range v {
			v[key] = normalised(v[key])
		}
	}
	return v
}

func equals(stored, wanted any) bool {
	same := func(v any) bool { return reflect.DeepEqual(v, wanted) }
	elements, _ := stored.([]any)
	_, wantsArray := wanted.([]any)
	return same(stored) || (!wantsArray && slices.ContainsFunc(elements, same))
}

// The classes of value. The zero class has no order, and the others sort as listed.
const (
	unordered = iota
	number
	timestamp
	text
)

// A rank is a value's place in the order.
type rank struct {
	class int
	// size is the number itself, or a timestamp's seconds.
	size *big.Rat
	text string
}

func rankOf(v any) rank {
	switch v := v.(type) {
	case json.Number:
		size, _ := new(big.Rat).SetString(string(v))
		return rank{class: number, size: size}
	case string:
		if seconds := instant(v); seconds != nil {
			return rank{class: timestamp, size: seconds, text: v}
		}
		return rank{class: text, text: v}
	}
	return rank{}
}

func (a rank) compare(b rank) int {
	if a.class == b.class && a.size != nil {
		return a.size.Cmp(b.size)
	}
	return cmp.Or(cmp.Compare(a.class, b.class), strings.Compare(a.text, b.text))
}

// against compares a stored value with a bound, if that bound can match it.
func (a rank) against(bound rank) (order int, ok bool) {
	if bound.class == text {
		return strings.Compare(a.text, bound.text), a.class == text || a.class == timestamp
	}
	return a.compare(bound), a.class == bound.class
}

var iso8601 = regexp.MustCompile(
	`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?:(:\d\d)(\.\d+)?)?(?:Z|([+-]\d\d)(?::?(\d\d))?)?)?$`)

// instant returns nil for a string that is no timestamp.
func instant(s string) *big.Rat {
	part := iso8601.FindStringSubmatch(s)
	if part == nil {
		return nil
	}
	date, clock, fraction := part[1], cmp.Or(part[2], "00:00")+cmp.Or(part[3], ":00"), part[4]
	whole, err := time.Parse(time.RFC3339, date+"T"+clock+cmp.Or(part[5], "+00")+":"+cmp.Or(part[6], "00"))
	if err != nil {
		return nil
	}
	seconds, _ := new(big.Rat).SetString("0" + fraction)
	return seconds.Add(seconds, big.NewRat(whole.Unix(), 1))
}
