package commands

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"crewmemory.dev/warm-operator/internal/terminal"
)

// standardStream is the path that stands for standard input or output.
const standardStream = "-"

var errEmptyPath = errors.New("the file's name is empty")

// destination is where an export is written. A regular file is written under a temporary name and
// renamed by commit, so that a failed export leaves an older file as it was.
type destination struct {
	out io.Writer
	// file is nil for standard output.
	file *os.File
	// renameTo is empty for a pipe or a device, and once the file has been renamed.
	renameTo string
}

// createDestination returns a destination, which must be closed.
func createDestination(path string, stdout io.Writer) (*destination, error) {
	d, err := openDestination(path, stdout)
	if err != nil {
		return nil, fmt.Errorf("export to %q: %w", path, withoutPath(err))
	}
	if terminal.Is(d.out) {
		d.close()
		return nil, errors.New("an export is binary, and would garble the terminal: " +
			"name a file, or redirect the output")
	}
	return d, nil
}

func openDestination(path string, stdout io.Writer) (*destination, error) {
	existing, err := os.Stat(path)
	switch {
	case path == "":
		return nil, errEmptyPath
	case path == standardStream:
		return &destination{out: stdout}, nil
	case err == nil && !existing.Mode().IsRegular():
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		return &destination{out: file, file: file}, err
	case err == nil:
		// Replace the file that a link leads to, and keep the link.
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return nil, err
		}
	case !errors.Is(err, os.ErrNotExist):
		return nil, err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".warm-export-*.partial")
	return &destination{out: file, file: file, renameTo: path}, err
}

// commit syncs a complete file, and gives it its name.
func (d *destination) commit() error {
	if d.renameTo == "" {
		return nil
	}
	if err := errors.Join(d.file.Sync(), d.file.Close()); err != nil {
		return err
	}
	if err := os.Rename(d.file.Name(), d.renameTo); err != nil {
		return err
	}
	// Not every system can sync a directory.
	if directory, err := os.Open(filepath.Dir(d.renameTo)); err == nil {
		_ = errors.Join(directory.Sync(), directory.Close())
	}
	d.renameTo = ""
	return nil
}

// close removes a temporary file that was not committed.
func (d *destination) close() {
	if d.file != nil {
		_ = d.file.Close() // commit may have closed it already
	}
	if d.renameTo != "" {
		_ = os.Remove(d.file.Name())
	}
}

// withoutPath drops the name from a file's error, because it may be the temporary name.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
