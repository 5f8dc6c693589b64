package keyword

import (
	"cmp"
	"slices"
)

// skipEvery is how many bytes of a posting list lie between two of its skips.
const skipEvery = 128

// A skip is a place from which a posting list can be read: just after the posting of this entry.
type skip struct{ entry, offset uint32 }

// A cursor finds rising entries in a posting list, without reading the postings between them.
type cursor struct {
	data  []byte
	skips []skip
	// at is the last posting that was read, and found is its tally. Both are zero at first.
	at    skip
	found tally
}

// seek returns 0 for an entry that does not hold the term.
func (c *cursor) seek(wanted uint32) tally {
	if len(c.skips) > 0 && c.skips[0].entry < wanted {
		before, _ := slices.BinarySearchFunc(c.skips, wanted, func(s skip, entry uint32) int {
			return cmp.Compare(s.entry, entry)
		})
		c.at, c.skips = c.skips[before-1], c.skips[before:]
	}
	for (c.at.entry < wanted || c.at.offset == 0) && int(c.at.offset) < len(c.data) {
		data := c.data[c.at.offset:]
		gap, size := uint32(data[0]), 2
		c.found = tally(data[1])
		if (data[0]|data[1])&0x80 != 0 {
			gap, c.found, size = longPosting(data)
		}
		c.at = skip{c.at.entry + gap, c.at.offset + uint32(size)}
	}
	if c.at.entry != wanted {
		return 0
	}
	return c.found
}
