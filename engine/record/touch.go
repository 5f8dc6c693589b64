package record

import "hash/fnv"

// MaxTimestampBytes is the longest that a timestamp can be.
const MaxTimestampBytes = 64

// Touch gives one metadata key of a document a new timestamp, without writing the document.
// It has no effect unless the document has a timestamp under that key.
type Touch struct {
	Number int64
	// Version is the latest version of the document that it applies to, so a later put or patch undoes it.
	Version int64
	Key     KeyDigest
	Time    string
}

// KeyDigest stands for a metadata key, so that a touch holds no text that a delete would have to erase.
// It is part of the stored format.
type KeyDigest uint64

// DigestOf returns a key's digest.
func DigestOf(key string) KeyDigest {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(key)) // a hash never fails
	return KeyDigest(hash.Sum64())
}
