package postgrestest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	role, database = "warm", "warm"
	superuser      = "postgres"
)

// These settings leave fsync and synchronous commits on, as in production.
const settings = `
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 32MB
max_connections = 200
wal_retrieve_retry_interval = 100ms
`

var superuserPassword = rand.Text()

// An installation is PostgreSQL's programs, the account that runs them, and that account's scratch directory.
type installation struct {
	programs, scratch string
	account           *syscall.Credential // nil for the current one
}

// template is the data directory that every primary starts from.
func (in *installation) template() string { return filepath.Join(in.scratch, "template") }

func (in *installation) prepare(release Release) (err error) {
	in.programs, err = enginetest.Tool(string(release))
	if err != nil {
		return err
	}
	parent := os.TempDir()
	if os.Geteuid() == 0 && !anyoneCanEnter(parent) {
		parent = "/tmp"
	}
	in.scratch, err = os.MkdirTemp(parent, "postgrestest")
	if err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if err := in.runAsNobody(); err != nil {
			return err
		}
	}
	return in.initialize()
}

func (in *installation) remove() { _ = os.RemoveAll(in.scratch) }

// runAsNobody makes the user nobody run the servers, because PostgreSQL refuses to run as root.
func (in *installation) runAsNobody() error {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	in.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(in.scratch, uid, gid)
}

// anyoneCanEnter reports whether any account can enter a directory.
func anyoneCanEnter(directory string) bool {
	const othersMayEnter fs.FileMode = 0o001
	info, err := os.Stat(directory)
	parent := filepath.Dir(directory)
	return err == nil && info.Mode()&othersMayEnter != 0 && (parent == directory || anyoneCanEnter(parent))
}

func (in *installation) initialize() error {
	passwordFile := filepath.Join(in.scratch, "password")
	if err := os.WriteFile(passwordFile, []byte(superuserPassword), 0o644); err != nil {
		return err
	}
	// Small segments of the log make the directory quick to copy.
	_, err := enginetest.Output(in.program("initdb",
		"--pgdata", in.template(), "--username", superuser, "--pwfile", passwordFile,
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync", "--wal-segsize=1"))
	if err != nil {
		return err
	}
	configuration, err := os.OpenFile(filepath.Join(in.template(), "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = configuration.WriteString(settings)
	if err := errors.Join(err, configuration.Close()); err != nil {
		return err
	}
	single := in.program("postgres", "--single", "-F", "-D", in.template(), "-c", "exit_on_error=on", "postgres")
	const statements = "CREATE ROLE %s LOGIN PASSWORD '%s'\nCREATE DATABASE %s OWNER %[1]s\n"
	single.Stdin = strings.NewReader(fmt.Sprintf(statements, role, Password, database))
	_, err = enginetest.Output(single)
	return err
}

// newPath names a file or directory that the account may create.
func (in *installation) newPath() string { return filepath.Join(in.scratch, rand.Text()) }

// writeFile writes a file that only the account can read.
func (in *installation) writeFile(path string, content []byte) error {
	if err := os.WriteFile(path, content, 0o600); err != nil || in.account == nil {
		return err
	}
	return os.Chown(path, int(in.account.Uid), int(in.account.Gid))
}

func (in *installation) copy(from, to string) error {
	_, err := enginetest.Output(in.command("cp", "-pR", from, to))
	return err
}

func (in *installation) program(name string, args ...string) *exec.Cmd {
	return in.command(filepath.Join(in.programs, name), args...)
}

func (in *installation) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = in.scratch
	cmd.Env = []string{"LC_ALL=C", "PGPASSWORD=" + superuserPassword}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: in.account}
	return cmd
}
