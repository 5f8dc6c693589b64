package backup

import (
	"maps"
	"strings"
	"testing"
)

func TestCredentialsAreReadAsEditorsSaveThem(t *testing.T) {
	valid := map[string][]byte{accessKeyIDName: []byte("\ufeffid\r\n"), secretAccessKeyName: []byte(" se cret\n\n")}
	got, err := ParseCredentials(valid)
	if err != nil || got != (Credentials{accessKeyID: "id", secretAccessKey: "se cret"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, test := range []struct{ name, value, cause string }{
		{accessKeyIDName, "\n", "is missing or empty"},
		{secretAccessKeyName, "", "is missing or empty"},
		{secretAccessKeyName, "\xff\xfes\x00e\x00", "must be one line of UTF-8 text"},
		{sessionTokenName, "a\nb", "must be one line of UTF-8 text"},
		{caCertName, "ca.pem", "must hold the text of a PEM certificate, in UTF-8"},
	} {
		secret := maps.Clone(valid)
		secret[test.name] = []byte(test.value)
		if _, err := ParseCredentials(secret); err == nil || err.Error() != test.name+" "+test.cause {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestOpenChecksWhereTheBackupsGo(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"s3://bucket/ns/name/":       func(*Config) {},
		"s3://bucket/a/b/ns/name/":   func(c *Config) { c.Prefix = "/a//b/" },
		"no . or ..":                 func(c *Config) { c.Prefix = "a/../b" },
		"cannot be a namespace":      func(c *Config) { c.Name = "a/b" },
		"cannot name a bucket":       func(c *Config) { c.Bucket = "s3://bucket" },
		"must begin with http://":    func(c *Config) { c.Endpoint = "s3.test:9000" },
		"must hold no user":          func(c *Config) { c.Endpoint = "https://me:hunter2@s3.test" },
		"the bucket and the key are": func(c *Config) { c.Endpoint = "https://s3.test/bucket" },
	} {
		config := Config{Endpoint: "https://s3.test/", Bucket: "bucket", Namespace: "ns", Name: "name"}
		change(&config)
		var got string
		if bucket, err := Open(config); err != nil {
			got = err.Error()
		} else {
			got = bucket.String()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
