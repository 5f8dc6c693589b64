package filter

import (
	"encoding/binary"
	"strings"
	"time"
)

// The usual spelling of an instant is that of Python's isoformat with no zone. Every CrewAI
// record has two, so a Value leaves it out.
const (
	usualWholeLayout = "2006-01-02T15:04:05"
	usualLayout      = usualWholeLayout + ".000000"
)

// The mark after a timestamp's rank keeps the spellings of one instant in the order of their bytes.
const (
	belowUsual byte = iota
	usual
	aboveUsual
)

func usualSpelling(instant time.Time) string {
	if instant.Nanosecond() == 0 {
		return instant.UTC().Format(usualWholeLayout)
	}
	return instant.UTC().Format(usualLayout)
}

// appendUnusualTimestamp appends the Value of a timestamp whose spelling is not the usual one.
func appendUnusualTimestamp(form []byte, instant time.Time, spelling []byte) []byte {
	mark := aboveUsual
	if string(spelling) < usualSpelling(instant) {
		mark = belowUsual
	}
	return append(append(appendTimestampRank(form, instant), mark), spelling...)
}

func appendTimestampRank(form []byte, instant time.Time) []byte {
	form = append(form, byte(timestamp))
	form = binary.BigEndian.AppendUint64(form, uint64(instant.Unix())^signBit) //nolint:gosec // the bits are wanted
	return binary.BigEndian.AppendUint32(form, uint32(instant.Nanosecond()))   //nolint:gosec // below 1e9
}

// timestampText returns the string that a timestamp was made from.
func timestampText(v Value) string {
	if v[timestampRankBytes] != usual {
		return string(v[timestampRankBytes+1:])
	}
	return usualSpelling(instantOf(v))
}

// instantOf undoes appendTimestampRank.
func instantOf(v Value) time.Time {
	rank := []byte(v[1:timestampRankBytes])
	seconds := int64(binary.BigEndian.Uint64(rank) ^ signBit) //nolint:gosec // the bits are wanted
	return time.Unix(seconds, int64(binary.BigEndian.Uint32(rank[8:])))
}

// parseUsual reads exactly the strings that are the usual spelling of their instant.
func parseUsual[S string | []byte](s S) (time.Time, bool) {
	hasFraction := len(s) == len(usualLayout) && s[len(usualWholeLayout)] == '.'
	if !hasFraction && len(s) != len(usualWholeLayout) {
		return time.Time{}, false
	}
	if s[4] != '-' || s[7] != '-' || s[10] != 'T' || s[13] != ':' || s[16] != ':' {
		return time.Time{}, false
	}
	year, month, day := digitsValue(s[:4]), digitsValue(s[5:7]), digitsValue(s[8:10])
	hour, minute, second := digitsValue(s[11:13]), digitsValue(s[14:16]), digitsValue(s[17:19])
	if min(year, month-1, day-1, hour, minute, second) < 0 || month > 12 || hour > 23 || minute > 59 || second > 59 {
		return time.Time{}, false
	}
	microsecond := 0
	if hasFraction {
		microsecond = digitsValue(s[20:])
		if microsecond <= 0 { // isoformat leaves out a fraction of zero
			return time.Time{}, false
		}
	}
	instant := time.Date(year, time.Month(month), day, hour, minute, second, microsecond*1000, time.UTC)
	return instant, day <= 28 || instant.Day() == day
}

// digitsValue is negative unless s is all digits.
func digitsValue[S string | []byte](s S) (value int) {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return -1
		}
		value = 10*value + int(s[i]-'0')
	}
	return value
}

// zoneLayouts maps the length of a zone to its layout.
var zoneLayouts = map[int]string{0: "", 1: "Z07", 3: "-07", 5: "-0700", 6: "-07:00"}

// ParseTimestamp reads an ISO 8601 date, with or without a time. With no zone it is in UTC.
func ParseTimestamp(s string) (time.Time, bool) {
	if instant, isUsual := parseUsual(s); isUsual {
		return instant, true
	}
	return parseAnySpelling(s)
}

// mayBeTimestamp is a quick check that rules out most other strings.
func mayBeTimestamp[S string | []byte](s S) bool {
	const maxBytes = 64
	return len(s) >= len(time.DateOnly) && len(s) <= maxBytes && s[4] == '-' && s[7] == '-'
}

func parseAnySpelling(s string) (time.Time, bool) {
	const dateBytes = len(time.DateOnly)
	if !mayBeTimestamp(s) {
		return time.Time{}, false
	}
	s = strings.ToUpper(s)
	layout := time.DateOnly
	if len(s) > dateBytes {
		clock, zone := s[dateBytes+1:], ""
		if at := strings.IndexAny(clock, "Z+-"); at >= 0 {
			clock, zone = clock[:at], clock[at:]
		}
		if strings.IndexByte(clock, ':') != len("15") || clock[0] == ' ' {
			return time.Time{}, false // Parse would let an hour have one digit
		}
		separator, clockLayout := "T", time.TimeOnly
		if s[dateBytes] == ' ' {
			separator = " "
		}
		if len(clock) == len("15:04") {
			clockLayout = "15:04"
		}
		layout += separator + clockLayout + zoneLayouts[len(zone)]
	}
	instant, err := time.ParseInLocation(layout, s, time.UTC)
	return instant, err == nil
}
