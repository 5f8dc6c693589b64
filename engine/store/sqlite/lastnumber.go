package sqlite

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"crewmemory.dev/warm-operator/engine/store"
)

// lastNumberFile is the path of the file that outlives a tenant's store, and holds the last record number that it gave.
// It is named by a hash, so that an erased tenant does not leave its id.
type lastNumberFile string

func lastNumberFileOf(root tenantsRoot, tenant string) lastNumberFile {
	hash := sha256.Sum256([]byte(tenant))
	return lastNumberFile(filepath.Join(filepath.Dir(string(root)), "last-numbers", hex.EncodeToString(hash[:])))
}

// read returns 0 if the tenant has never lost a store, and store.UnknownNumber if the file cannot be read.
func (f lastNumberFile) read() int64 {
	content, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return 0
	}
	number, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	if err != nil {
		return store.UnknownNumber
	}
	return number
}

func (f lastNumberFile) write(number int64) error {
	if f.read() == number {
		return nil
	}
	dir := filepath.Dir(string(f))
	if err := os.MkdirAll(dir, directoryMode); err != nil {
		return classify(err)
	}
	if err := writeDurably(string(f), strconv.FormatInt(number, 10)+"\n"); err != nil {
		return classify(err)
	}
	return syncDirectory(filepath.Dir(dir))
}

// keepThrough records the last number of a closed store, and has erase remove that store.
func (f lastNumberFile) keepThrough(files storeFiles, erase func() error) error {
	if !files.exists() {
		return erase()
	}
	number := int64(store.UnknownNumber)
	if found, err := files.readHeader(); err == nil {
		number = found.totals.LastNumber
	}
	// Writing first is safe against a crash. But on a full disk, only the erasure makes room for the file.
	_ = f.write(number)
	if err := erase(); err != nil {
		return err
	}
	return f.write(number)
}
