package tenant

import (
	"context"
)

// Touch sets a metadata key of some documents to a timestamp.
func (w Writer) Touch(ctx context.Context, ids []string, set []byte) (touched int, err error) {
	result, err := w.Patch(ctx, Patch{Selection: Selection{IDs: ids}, Set: set}, WriteOptions{})
	return result.Patched, err
}
