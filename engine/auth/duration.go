package auth

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	day = 24 * time.Hour
	// maxDuration is about a hundred years.
	maxDuration = 36500 * day
)

var (
	errDuration = errors.New(`not a duration of up to 36500d, in d, h, m and s, such as "90d" or "1h30m"`)

	durationPattern = regexp.MustCompile(`^(?:([0-9]{1,5}(?:\.[0-9]+)?)d)?((?:[0-9]+(?:\.[0-9]+)?[hms])*)$`)
)

// Duration is written as "90d", "12h" or "1d12h". Only 0 needs no unit. A day is 24 hours.
type Duration time.Duration

// ParseDuration reads a Duration. Its error does not quote the text.
func ParseDuration(text string) (Duration, error) {
	if text == "0" {
		return 0, nil
	}
	match := durationPattern.FindStringSubmatch(text)
	if match == nil || text == "" {
		return 0, errDuration
	}
	days, _ := strconv.ParseFloat("0"+match[1], 64)
	rest, err := time.ParseDuration("0s" + match[2])
	if err != nil || days*float64(day)+float64(rest) > float64(maxDuration) {
		return 0, errDuration
	}
	return Duration(time.Duration(days*float64(day)) + rest), nil
}

// String gives the form that ParseDuration reads.
func (d Duration) String() string {
	if d == 0 {
		return "0"
	}
	var text strings.Builder
	rest := time.Duration(d)
	for i, unit := range []time.Duration{day, time.Hour, time.Minute} {
		if rest >= unit {
			fmt.Fprintf(&text, "%d%c", rest/unit, "dhm"[i])
			rest %= unit
		}
	}
	if rest > 0 {
		text.WriteString(strconv.FormatFloat(rest.Seconds(), 'f', -1, 64) + "s")
	}
	return text.String()
}

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON takes a string, or the number 0.
func (d *Duration) UnmarshalJSON(data []byte) (err error) {
	text := string(data)
	if text != "0" && json.Unmarshal(data, &text) != nil {
		return errDuration
	}
	*d, err = ParseDuration(text)
	return err
}
