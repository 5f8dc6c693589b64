package sqlite

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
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
	logIndex      string
	// folding is the log while scrub.Checkpointer.Fold moves it into the file.
	folding string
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
		logIndex:    filepath.Join(dir, databaseName+"-shm"),
		folding:     filepath.Join(dir, databaseName+"-folding"),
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

func (f storeFiles) forFold() scrub.Files {
	return scrub.Files{Database: f.database, Log: f.log, Folding: f.folding}
}

// sizeOf returns a file's length, and how much of the disk it takes. Both are 0 if it is missing.
func sizeOf(path string) (length, allocated int64) {
	const blockBytes = 512
	var found syscall.Stat_t
	if syscall.Stat(path, &found) != nil {
		return 0, 0
	}
	return found.Size, found.Blocks * blockBytes
}

// fileSizes are those of the files in a store's directory.
type fileSizes struct {
	// database leaves out the holes that an unfinished checkpoint may have left.
	all, database, log, logIndex int64
}

func (f storeFiles) measure() (sizes fileSizes) {
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		path := filepath.Join(f.dir, entry.Name())
		length, allocated := sizeOf(path)
		sizes.all += allocated
		switch path {
		case f.database:
			sizes.database = min(length, allocated)
		case f.log, f.folding:
			sizes.log += length
		case f.logIndex:
			sizes.logIndex = allocated
		}
	}
	return sizes
}

// create makes an empty store. It builds the file under another name first, so that a file with the real name and
// no schema is always damage, never an interrupted creation.
func (f storeFiles) create(space store.Space, lastNumber int64) error {
	if err := os.MkdirAll(f.dir, directoryMode); err != nil {
		return err
	}
	temporary := f.database + ".new"
	// SQLite would replay into the new file a log or journal that an earlier one has left.
	err := errors.Join(os.RemoveAll(f.log), os.RemoveAll(f.folding), os.RemoveAll(temporary+"-journal"))
	if err != nil {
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

// connectToRead is for a store that has no writer.
//
// SQLite's connections share a log and an index of it, which the first makes even to read. If the volume has no room
// for those files, the connection is private: it makes none, and must be closed before anything is written.
func (f storeFiles) connectToRead() (c *connection, isPrivate bool, err error) {
	if err := scrub.FinishFold(f.forFold()); err != nil {
		return nil, false, classify(err)
	}
	c, err = connect(f.database, readOnly)
	if err != nil {
		return nil, false, err
	}
	if err = classifyOpening(f.dir, c.Exec(`PRAGMA schema_version`)); err == nil {
		return c, false, nil
	}
	if closeErr := c.close(); closeErr != nil || !errors.Is(err, record.ErrDiskFull) {
		return nil, false, errors.Join(err, closeErr)
	}
	options := immutable
	if f.logBytes() > 0 {
		options = private
	}
	if c, err = connect(f.database, options); err != nil {
		return nil, false, err
	}
	// Among the options, this would run before the locking mode is set. The first read meets any error again.
	_ = c.Exec(`PRAGMA ` + readerCache)
	return c, true, nil
}

// readHeader reads the header of a closed store. Unless a fold had begun, it changes neither its file nor its log.
func (f storeFiles) readHeader() (header, error) {
	var c *connection
	var err error
	if f.logBytes() == 0 && isGone(f.folding) {
		c, err = connect(f.database, immutable)
	} else {
		c, _, err = f.connectToRead()
	}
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

func syncDirectory(path string) error { return scrub.SyncDirectory(path) }
