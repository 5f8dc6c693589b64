package store

import (
	"fmt"
	"hash/crc32"

	"crewmemory.dev/warm-operator/engine/record"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the CRC-32C of parts, one after another. SQLite checks the structure of its
// pages but not what they hold, and PostgreSQL does so only if it is told to.
func Checksum(parts ...[]byte) int64 {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return int64(sum)
}

// ChecksumError is the error for a record that is not as it was written.
func ChecksumError(number int64) error {
	return fmt.Errorf("%w: record %d fails its checksum", record.ErrDamaged, number)
}

// CheckCount refuses a snapshot that has lost or gained records, as damage can hide rows with no error.
func CheckCount(read, written int64) error {
	if read != written {
		return fmt.Errorf("%w: it has %d records, where %d were written", record.ErrDamaged, read, written)
	}
	return nil
}
