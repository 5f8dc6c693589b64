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
	// The lock is on the directory because the file is replaced. Without it, two calls at once would lose a key.
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	if err := syscall.Flock(int(directory.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	file, err := readOrEmpty(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	file.Keys = append(file.Keys, key)
	if err := file.Validate(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	content, err := json.Marshal(file, jsontext.WithIndent("  "), json.Deterministic(true))
	if err != nil {
		return err
	}
	if err := replace(path, append(content, '\n')); err != nil {
		return err
	}
	return directory.Sync()
}

func readOrEmpty(path string) (File, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return File{}, nil
	}
	if err != nil {
		return File{}, err
	}
	return Parse(content)
}

// replace keeps the owner and mode of an old file, so that a server that could read it still can.
func replace(path string, content []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".keys-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	if old, statErr := os.Stat(path); statErr == nil {
		owner := old.Sys().(*syscall.Stat_t)
		err = errors.Join(err, temp.Chown(int(owner.Uid), int(owner.Gid)), temp.Chmod(old.Mode()))
	}
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
