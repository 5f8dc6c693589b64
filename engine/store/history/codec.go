package history

import (
	"encoding/binary"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
)

var errUnreadable = fmt.Errorf("%w: an entry of its journal cannot be read", record.ErrDamaged)

// value is something that the journal holds.
type value interface {
	// fields lists what is stored, in order, for both encoding and decoding. That is part of the stored format.
	fields(c *codec)
}

// codec appends fields to data, or takes them from it. Numbers are varints, and strings follow their lengths.
type codec struct {
	data       []byte
	isDecoding bool
	hasFailed  bool
}

func encode(v value) []byte {
	c := codec{data: make([]byte, 0, 64)}
	v.fields(&c)
	return c.data
}

// decode ignores what follows the fields, so that a later release can add some. The value shares no memory with data.
func decode(data []byte, v value) error {
	c := codec{data: data, isDecoding: true}
	v.fields(&c)
	if c.hasFailed {
		return errUnreadable
	}
	return nil
}

func (c *codec) numbers(numbers ...*int64) {
	for _, n := range numbers {
		if !c.isDecoding {
			c.data = binary.AppendVarint(c.data, *n)
			continue
		}
		var size int
		if *n, size = binary.Varint(c.data); size <= 0 {
			c.hasFailed = true
			return
		}
		c.data = c.data[size:]
	}
}

// length is the number of items that follow. Each takes at least a byte.
func (c *codec) length(length int) int {
	n := int64(length)
	c.numbers(&n)
	if c.isDecoding && (n < 0 || n > int64(len(c.data))) {
		c.hasFailed = true
		return 0
	}
	return int(n)
}

func (c *codec) strings(strings ...*string) {
	for _, s := range strings {
		if length := c.length(len(*s)); c.isDecoding {
			*s, c.data = string(c.data[:length]), c.data[length:]
		} else {
			c.data = append(c.data, *s...)
		}
	}
}

func (c *codec) bytes(b *[]byte) {
	if length := c.length(len(*b)); c.isDecoding {
		*b, c.data = append([]byte(nil), c.data[:length]...), c.data[length:]
	} else {
		c.data = append(c.data, *b...)
	}
}

// fixed is bytes whose length is known.
func (c *codec) fixed(b []byte) {
	switch {
	case !c.isDecoding:
		c.data = append(c.data, b...)
	case len(c.data) < len(b):
		c.hasFailed = true
	default:
		c.data = c.data[copy(b, c.data):]
	}
}

func (c *codec) kind(kind *record.Kind) {
	b := [1]byte{byte(*kind)}
	c.fixed(b[:])
	*kind = record.Kind(b[0])
}

// flags packs up to eight in a byte.
func (c *codec) flags(flags ...*bool) {
	var b [1]byte
	for i, flag := range flags {
		if *flag {
			b[0] |= 1 << i
		}
	}
	c.fixed(b[:])
	for i, flag := range flags {
		*flag = b[0]&(1<<i) != 0
	}
}
