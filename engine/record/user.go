package record

import (
	"crypto/sha256"
	"encoding/hex"
)

// UserKey is the metadata key that says whose a document is. Its value is a UserDigest.
const UserKey = "warm_user"

// UserDigest stands for an end user, whose name may be any string. It is part of the stored format.
func UserDigest(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}
