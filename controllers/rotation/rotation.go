// Package rotation decides which keys one Secret stands for.
//
// A rotation has three stages. The next key is given to the engine beside the current one. Once the
// engine accepts it, it becomes the current key, which crews read. The replaced key then works until
// its expiry, which the engine enforces. All of that state is kept in the Secret, so that a restore
// has it, and deleting the Secret ends every key.
package rotation

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
)

// MaxOld is how many replaced keys one Secret keeps working. One more ends the oldest.
const MaxOld = 100

// Key is what the engine is told of a token.
type Key struct {
	ID   string `json:"id"`
	Hash string `json:"hash"`
}

// OldKey is a replaced key. Its times are Unix seconds.
type OldKey struct {
	Key
	ReplacedAt int64 `json:"replacedAt"`
	ExpiresAt  int64 `json:"expiresAt"`
}

// Keys is the state of one Secret. Its JSON holds no token.
type Keys struct {
	Token     string `json:"-"`
	NextToken string `json:"-"`

	Current Key      `json:"current"`
	Next    Key      `json:"next,omitzero"`
	Old     []OldKey `json:"old,omitempty"`
	// IsRevoked means that Current has stopped working before Next has taken its place.
	IsRevoked bool `json:"revoked,omitzero"`
	// Generation is the key.generation for which the newest key was made.
	Generation int64 `json:"generation,omitzero"`
}

// Spec is what a resource specifies for its keys.
type Spec struct {
	Generation int64
	Overlap    time.Duration
	// OwnToken is the user's, or "" for one that is made here.
	OwnToken string
}

// A user's token need have no id, so its key is named after its hash.
const ownPrefix = "own-"

// IsOwn reports whether the token is a user's.
func (k Key) IsOwn() bool { return strings.HasPrefix(k.ID, ownPrefix) }

func keyOf(token string) Key { return Key{ID: auth.TokenID(token), Hash: auth.Hash(token)} }

// New returns the keys of a Secret that has none. With no key to keep working, the first is current at once.
func New(spec Spec) Keys {
	token, key := spec.issue()
	return Keys{Token: token, Current: key, Generation: spec.Generation}
}

// Restore joins a Record to its tokens. A token that is not the one recorded is lost, with its old keys.
// With no record, a token is kept unless it has a successor, as it may then have been revoked.
func Restore(record, token, nextToken string) Keys {
	var k Keys
	if json.Unmarshal([]byte(record), &k) != nil && auth.TokenID(token) != "" && nextToken == "" {
		k = Keys{Current: keyOf(token)}
	}
	if k.Current.Hash != auth.Hash(token) {
		return Keys{}
	}
	k.Token = token
	if k.Next.Hash == auth.Hash(nextToken) {
		k.NextToken = nextToken
	}
	return k
}

// Record is the state without the tokens.
func (k Keys) Record() string {
	record, _ := json.Marshal(k) // strings and numbers cannot fail
	return string(record)
}

// IsRotating reports whether a next key is waiting for the engine.
func (k Keys) IsRotating() bool { return k.Next != Key{} }

// NewestOwnToken returns the token that the user brought last, or "" if the newest is not theirs.
func (k Keys) NewestOwnToken() string {
	if k.Next.IsOwn() {
		return k.NextToken
	} else if !k.IsRotating() && k.Current.IsOwn() {
		return k.Token
	}
	return ""
}

// Advance returns the next state. isAccepted reports whether every engine has a key.
func (k Keys) Advance(spec Spec, isAccepted func(Key) bool, now time.Time) Keys {
	if k.Token == "" {
		return New(spec)
	}
	k.Old = slices.Clone(k.Old)
	k.stage(spec)
	// Revoking does not wait for an engine that may be asleep, or out of the operator's reach.
	k.IsRevoked = k.IsRotating() && (k.IsRevoked || spec.Overlap == 0)
	end := func(replacedAt int64) int64 { return replacedAt + int64(spec.Overlap/time.Second) }
	if k.IsRotating() && isAccepted(k.Next) {
		if !k.IsRevoked {
			k.Old = append(k.Old, OldKey{Key: k.Current, ReplacedAt: now.Unix(), ExpiresAt: end(now.Unix())})
		}
		kept := k.Old[max(0, len(k.Old)-MaxOld):]
		k = Keys{Token: k.NextToken, Current: k.Next, Old: kept, Generation: k.Generation}
	}
	for i, old := range k.Old {
		k.Old[i].ExpiresAt = min(old.ExpiresAt, end(old.ReplacedAt))
	}
	k.Old = slices.DeleteFunc(k.Old, func(old OldKey) bool { return old.ExpiresAt <= now.Unix() })
	return k
}

func (k *Keys) stage(spec Spec) {
	isDue := spec.OwnToken != k.NewestOwnToken() ||
		(spec.OwnToken == "" && spec.Generation > k.Generation) ||
		(k.IsRotating() && k.NextToken == "")
	// It follows a lowered generation too, as when GitOps undoes a rotation by hand, so that every raise counts.
	k.Generation = spec.Generation
	if spec.OwnToken == k.Token {
		k.NextToken, k.Next = "", Key{}
	} else if isDue {
		k.NextToken, k.Next = spec.issue()
		// A user may go back to a key that is still in its overlap, and the engine takes each key once.
		k.Old = slices.DeleteFunc(k.Old, func(old OldKey) bool { return old.Hash == k.Next.Hash })
	}
}

func (s Spec) issue() (string, Key) {
	const idLength = 10
	if s.OwnToken == "" {
		token := auth.NewToken(strings.ToLower(rand.Text()[:idLength]))
		return token, keyOf(token)
	}
	hash := auth.Hash(s.OwnToken)
	return s.OwnToken, Key{ID: ownPrefix + hash[len(hash)-idLength:], Hash: hash}
}
