package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// AddToFile adds a key to the keys file at path, making the file if there is none. The file is
// replaced whole, so a server never reads half of it, and a failure leaves it as it was.
func AddToFile(path string, key Key) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// The lock is on the directory because the file is replaced. Without it, two at once lose a key.
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	if err := syscall.Flock(int(directory.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	var file File
	content, err := os.ReadFile(path)
	if err == nil {
		file, err = Parse(content)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		file.Keys = append(file.Keys, key)
		err = file.Validate()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if content, err = json.Marshal(file, jsontext.WithIndent("  "), json.Deterministic(true)); err != nil {
		return err
	}
	return errors.Join(replace(path, append(content, '\n')), directory.Sync())
}

// replace keeps the owner and mode of an old file, so that a server that could read it still can.
func replace(path string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".keys-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if old, statErr := os.Stat(path); statErr == nil {
		owner := old.Sys().(*syscall.Stat_t)
		err = errors.Join(err, draft.Chown(int(owner.Uid), int(owner.Gid)), draft.Chmod(old.Mode()))
	}
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
