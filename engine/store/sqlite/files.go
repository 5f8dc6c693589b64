package sqlite

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"crewmemory.dev/warm-operator/engine/store"
)

const databaseName = "store.db"

// tenantsRoot is the path of DIR/tenants, which is made with the first store.
type tenantsRoot string

func rootIn(dataDir string) tenantsRoot { return tenantsRoot(filepath.Join(dataDir, "tenants")) }

func (r tenantsRoot) join(name string) string { return filepath.Join(string(r), name) }

func (r tenantsRoot) pathOf(tenant string) string { return r.join(hex.EncodeToString([]byte(tenant))) }

func (r tenantsRoot) names() ([]string, error) {
	entries, err := os.ReadDir(string(r))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// storeFiles are the paths in a store's directory. The store may be a tenant's, a draft or a replaced one.
type storeFiles struct {
	dir           string
	database, log string
	// scrubMarker tells the next process that there is scrubbing to do.
	scrubMarker string
	// newCache is written and then renamed to cache.
	cache, newCache string
}

func filesIn(dir string) storeFiles {
	return storeFiles{
		dir:         dir,
		database:    filepath.Join(dir, databaseName),
		log:         filepath.Join(dir, databaseName+"-wal"),
		scrubMarker: filepath.Join(dir, "untidy"),
		cache:       filepath.Join(dir, "codes"),
		newCache:    filepath.Join(dir, "codes.new"),
	}
}

// storeExists is true in doubt, so that a store that cannot be reached is an error and not an empty tenant.
func storeExists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, databaseName))
	return !errors.Is(err, fs.ErrNotExist)
}

func (f storeFiles) exists() bool { return storeExists(f.dir) }

func (f storeFiles) logBytes() int64 {
	if log, err := os.Stat(f.log); err == nil {
		return log.Size()
	}
	return 0
}

// create makes an empty store. It builds the file under another name first, so that a file with the real name and
// no schema is always damage, never an interrupted creation.
func (f storeFiles) create(space store.Space, lastNumber int64) error {
	if err := os.MkdirAll(f.dir, directoryMode); err != nil {
		return err
	}
	temporary := f.database + ".new"
	// SQLite would replay into the new file a log or journal that an earlier one has left.
	if err := errors.Join(os.RemoveAll(f.log), os.RemoveAll(temporary+"-journal")); err != nil {
		return err
	}
	if err := os.WriteFile(temporary, nil, fileMode); err != nil {
		return err
	}
	if err := initialise(temporary, space, lastNumber); err != nil {
		return fmt.Errorf("create the store: %w", classify(err))
	}
	if err := os.Rename(temporary, f.database); err != nil {
		return err
	}
	root := filepath.Dir(f.dir)
	return errors.Join(syncDirectory(f.dir), syncDirectory(root), syncDirectory(filepath.Dir(root)))
}

// readHeader reads the header of a closed store, and changes neither its file nor its log.
func (f storeFiles) readHeader() (header, error) {
	options := immutable
	if f.logBytes() > 0 {
		options = readOnly
	}
	c, err := connect(f.database, options)
	if err != nil {
		return header{}, err
	}
	found, err := readHeader(c)
	return found, errors.Join(classify(err), c.close())
}

// removeCache syncs each removal, so that a crash cannot bring back the code of a deleted vector.
func (f storeFiles) removeCache() error {
	for _, path := range []string{f.cache, f.newCache} {
		err := os.Remove(path)
		if err == nil {
			err = syncDirectory(f.dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func syncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
