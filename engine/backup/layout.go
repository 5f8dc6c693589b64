package backup

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
)

// timeLayout has milliseconds, so that two backups in one second do not share a name.
const timeLayout = "20060102T150405.000Z"

// folderName matches namespaces, resources' names, tenants and store ids.
var folderName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.-]*$`)

// Backup is one export of one tenant.
type Backup struct {
	Tenant string `json:"tenant"`
	// ID is Time, as it is written in the object's name.
	ID string `json:"id"`
	// Time is that of the snapshot, by the server's clock.
	Time  time.Time `json:"time"`
	Size  int64     `json:"size"`
	Store string    `json:"store"`
	Key   string    `json:"key"`
}

// layout names the objects that hold one server's backups.
type layout struct {
	// root begins every key, and ends with a slash.
	root string
}

func newLayout(config Config) (layout, error) {
	folders := strings.FieldsFunc(config.Prefix, func(r rune) bool { return r == '/' })
	if slices.Contains(folders, ".") || slices.Contains(folders, "..") {
		return layout{}, fmt.Errorf("the prefix %q must have no . or .. between its slashes", config.Prefix)
	}
	for _, name := range []string{config.Namespace, config.Name} {
		if !folderName.MatchString(name) {
			return layout{}, fmt.Errorf("%q cannot be a namespace or a name: use letters, digits, dots, _ and -", name)
		}
	}
	return layout{root: strings.Join(append(folders, config.Namespace, config.Name), "/") + "/"}, nil
}

func (l layout) tenantFolder(tenant string) string { return l.root + tenant + "/" }

func (l layout) storeFolder(tenant, storeID string) string {
	return l.tenantFolder(tenant) + storeID + "/"
}

// newBackup names the Backup of an export. It leaves out the size.
func (l layout) newBackup(tenant string, header archive.Header) (Backup, error) {
	key := l.storeFolder(tenant, header.StoreID) + header.Created.UTC().Format(timeLayout) + archive.Extension
	backup, ok := l.parseKey(key)
	if !ok {
		return backup, fmt.Errorf("the export would be named %q, and could not be found again", key)
	}
	return backup, nil
}

func (l layout) parseKey(key string) (backup Backup, ok bool) {
	rest, isBelowRoot := strings.CutPrefix(key, l.root)
	parts := strings.Split(rest, "/")
	if !isBelowRoot || len(parts) != 3 || !folderName.MatchString(parts[0]) || !folderName.MatchString(parts[1]) {
		return backup, false
	}
	created, err := time.Parse(timeLayout+archive.Extension, parts[2])
	backup = Backup{Tenant: parts[0], Store: parts[1], ID: created.Format(timeLayout), Time: created, Key: key}
	// Parse also accepts a comma for the decimal point, so the name is compared with the one that we would write.
	return backup, err == nil && backup.ID+archive.Extension == parts[2]
}

func byTenantAndNewest(a, b Backup) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), b.Time.Compare(a.Time), cmp.Compare(a.Store, b.Store))
}
