// Package backup keeps tenants' export files in S3-compatible storage.
//
// A backup is the object PREFIX/NAMESPACE/NAME/TENANT/STORE-ID/TIMESTAMP.warm. Any object with
// another form of name belongs to someone else, and is neither listed nor deleted.
package backup

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"crewmemory.dev/warm-operator/engine/client"
)

// DefaultTimeout is the default of Config.Timeout.
const DefaultTimeout = 2 * time.Minute

// Config says where the backups of one server are.
type Config struct {
	// Endpoint is an http or https URL with no path.
	Endpoint       string
	Bucket, Prefix string
	// Region, if empty, is asked of the server.
	Region      string
	Credentials Credentials
	// Namespace and Name tell this server's backups from others' under the same prefix.
	Namespace, Name string
	// Timeout is how long a connection may be silent. A Job also retries for this long.
	Timeout time.Duration
	// Dial, if set, makes the connections. The certificate is still checked against Endpoint.
	Dial client.DialFunc
}

// Bucket holds the backups of one server.
type Bucket struct {
	config    Config
	s3        *minio.Core
	transport *http.Transport
	layout    layout
}

// Open checks the settings, and sends nothing. The Bucket must be closed.
func Open(config Config) (*Bucket, error) {
	endpoint, err := ParseEndpoint(config.Endpoint)
	if err != nil {
		return nil, err
	}
	if err := s3utils.CheckValidBucketName(config.Bucket); err != nil {
		return nil, fmt.Errorf("%q cannot name a bucket: %w", config.Bucket, err)
	}
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	keys, err := newLayout(config)
	if err != nil {
		return nil, err
	}
	b := &Bucket{config: config, transport: newTransport(config), layout: keys}
	key := config.Credentials
	b.s3, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds:  credentials.NewStaticV4(key.accessKeyID, key.secretAccessKey, key.sessionToken),
		Secure: endpoint.Scheme == "https", Region: config.Region, Transport: b.transport, MaxRetries: 3,
	})
	return b, err
}

// ParseEndpoint checks an endpoint. Its errors do not quote it, as it might hold a password.
func ParseEndpoint(endpoint string) (*url.URL, error) {
	address, err := url.Parse(endpoint)
	switch {
	case err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "":
		return nil, errors.New("the S3 endpoint must begin with http:// or https://, and name a host")
	case address.User != nil || strings.Trim(address.Path, "/") != "" || strings.ContainsAny(endpoint, "?#"):
		return nil, errors.New("the S3 endpoint must hold no user, password, path or query; " +
			"the bucket and the key are given apart")
	}
	return address, nil
}

func newTransport(config Config) *http.Transport {
	transport := &http.Transport{
		DialContext: client.WithStallTimeout(config.Dial, config.Timeout), DisableCompression: true,
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
	}
	if config.Dial == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	if authority := config.Credentials.caCert; authority != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM([]byte(authority))
		transport.TLSClientConfig.RootCAs = roots
	}
	return transport
}

// Close drops the connections that the Bucket has kept.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

// String is the s3:// URL of the folder that holds the backups.
func (b *Bucket) String() string { return "s3://" + b.config.Bucket + "/" + b.layout.root }

// List returns a tenant's backups, or with no tenant those of all, by tenant and then newest first.
func (b *Bucket) List(ctx context.Context, tenant string) ([]Backup, error) {
	if tenant == "" {
		return b.list(ctx, b.layout.root)
	}
	return b.list(ctx, b.layout.tenantFolder(tenant))
}

func (b *Bucket) list(ctx context.Context, folder string) (found []Backup, err error) {
	options := minio.ListObjectsOptions{Prefix: folder, Recursive: true, FetchOwner: new(false)}
	for object := range b.s3.ListObjectsIter(ctx, b.config.Bucket, options) {
		if object.Err != nil {
			return nil, s3Error(b.config, "list", object.Err)
		}
		if backup, ok := b.layout.parseKey(object.Key); ok && strings.HasPrefix(object.Key, folder) {
			backup.Size = object.Size
			found = append(found, backup)
		}
	}
	slices.SortFunc(found, byTenantAndNewest)
	// A cancelled listing ends with no error of its own.
	return found, context.Cause(ctx)
}

// ping checks that the bucket exists and that the key may list it.
func (b *Bucket) ping(ctx context.Context) error {
	options := minio.ListObjectsOptions{Prefix: b.layout.root, MaxKeys: 1, FetchOwner: new(false)}
	for object := range b.s3.ListObjectsIter(ctx, b.config.Bucket, options) {
		return s3Error(b.config, "list", object.Err)
	}
	return context.Cause(ctx)
}

// Download returns a backup's export file, which must be closed.
func (b *Bucket) Download(ctx context.Context, backup Backup) (io.ReadCloser, error) {
	file, _, _, err := b.s3.GetObject(ctx, b.config.Bucket, backup.Key, minio.GetObjectOptions{})
	return file, s3Error(b.config, "read from", err)
}

// prune deletes a store's older backups, so that keep are left, including the one that has just been written.
//
// Backups with later times are neither counted nor deleted. So a wrong clock cannot evict the newest backup,
// and two jobs at once cannot delete each other's.
func (b *Bucket) prune(ctx context.Context, written Backup, keep int) (deleted int, err error) {
	backups, err := b.list(ctx, b.layout.storeFolder(written.Tenant, written.Store))
	if err != nil {
		return 0, err
	}
	older := slices.DeleteFunc(backups, func(other Backup) bool { return !other.Time.Before(written.Time) })
	for _, surplus := range older[min(keep-1, len(older)):] {
		if err := b.s3.RemoveObject(ctx, b.config.Bucket, surplus.Key, minio.RemoveObjectOptions{}); err != nil {
			return deleted, s3Error(b.config, "delete old backups from", err)
		}
		deleted++
	}
	return deleted, nil
}
