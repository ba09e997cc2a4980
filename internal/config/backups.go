package config

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// DefaultBackupsKept is for a schedule that names no number.
const DefaultBackupsKept = 24

// Backups says when and where the control planes back the cluster up. Its paths are on those hosts.
type Backups struct {
	// Schedule is a systemd calendar expression, such as hourly.
	Schedule string `json:"schedule"`
	// Keep is how many stay. The default is 24.
	Keep int32 `json:"keep,omitempty"`
	// To is a folder, or s3://BUCKET/PREFIX.
	To string `json:"to"`
	S3 `json:",inline"`
	// Recipients are age or SSH public keys to encrypt to.
	Recipients []string `json:"recipients,omitempty"`
	// Unencrypted lets a backup leave the host with no recipients.
	Unencrypted bool `json:"unencrypted,omitempty"`
	// Rehearse starts each backup on a private copy. One that fails pushes no older backup out.
	Rehearse bool `json:"rehearse,omitempty"`
	// Defragment follows a backup with a defragmentation of etcd, when that is worth it.
	Defragment bool `json:"defragment,omitempty"`
}

// S3 says how an object store is reached.
type S3 struct {
	// Endpoint is its URL. The default is Amazon's.
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	// CredentialsFile is in the format of ~/.aws/credentials. Its default profile counts.
	CredentialsFile string `json:"credentialsFile,omitempty"`
	// CAFile verifies the endpoint, in place of the host's CAs.
	CAFile string `json:"caFile,omitempty"`
}

// S3Scheme starts a place in an object store.
const S3Scheme = "s3://"

// ScheduleRemedy is the next step for a schedule that systemd does not take.
const ScheduleRemedy = `write one such as hourly, "03:00" for each night, or "00/6:00" for every six hours; a line of cron is not one`

// calendar is the shape of a systemd calendar expression. Only systemd judges the numbers and the time zone.
var calendar = func() *regexp.Regexp {
	const (
		word     = `minutely|hourly|daily|weekly|monthly|quarterly|yearly|an?nually|(semi|bi)-?annually|@\d+`
		weekdays = `(mon|tue|wed|thu|fri|sat|sun)[a-z,.-]*`
		date     = `[\d*.,/]+([-~][\d*.,/]+){1,2}`
		time     = `[\d*.,/]+(:[\d*.,/]+){1,2}`
		zone     = `( +[a-z+-][\w+/-]*)?`
		moment   = `(` + date + `( +` + time + `)?|` + time + `)`
	)
	return regexp.MustCompile(`(?i)^(` + word + `|` + weekdays + `( +` + moment + `)?|` + moment + `)` + zone + `$`)
}()

var (
	bucketName = regexp.MustCompile(`^[A-Za-z0-9][\w.:-]{1,61}[A-Za-z0-9]$`)
	// serverName matches what is a store's address, though a bucket's name may have dots, and in Ceph a colon.
	serverName = regexp.MustCompile(`:\d+$|^[\d.]+$|\.(amazonaws\.com|googleapis\.com|cloudflarestorage\.com|digitaloceanspaces\.com|backblazeb2\.com)$`)
)

// SplitBucket takes s3://BUCKET/PREFIX apart. No error quotes the place, which may hold a login.
func (s S3) SplitBucket(place string) (bucket, prefix string, err error) {
	bucket, prefix, _ = strings.Cut(strings.TrimPrefix(place, S3Scheme), "/")
	endpoint, _ := url.Parse(s.Endpoint) // a bad one has its own finding
	switch {
	case serverName.MatchString(bucket) || endpoint != nil && strings.Contains(bucket, ".") && bucket == endpoint.Hostname():
		return "", "", errors.New("has a server's address where the bucket's name belongs")
	case !bucketName.MatchString(bucket):
		return "", "", errors.New("does not start with a bucket's name, which has 3 to 63 letters, digits, dots and hyphens")
	case strings.Contains(prefix, "?"):
		return "", "", errors.New("has options after the bucket's name")
	}
	return bucket, strings.Trim(prefix, "/"), nil
}

func (r report) backups(b *Backups) {
	if b == nil {
		return
	}
	if !calendar.MatchString(strings.Trim(b.Schedule, " ")) {
		r.fail("backups.schedule", is(b.Schedule, "which is not a systemd calendar expression"), ScheduleRemedy)
	}
	if b.Keep < 0 {
		r.fail("backups.keep", fmt.Sprintf("is %d, which is negative", b.Keep), "say how many backups stay")
	}
	for i, recipient := range b.Recipients {
		if !strings.HasPrefix(recipient, "age1") && !strings.HasPrefix(recipient, "ssh-") {
			r.fail(item("backups.recipients", i), "is not a public key", "give one that starts with age1 or ssh-; never the private key")
		}
	}
	if bucket, remote := strings.CutPrefix(b.To, S3Scheme); remote && bucket != "" && bucket[0] != '/' {
		r.objectStore(b)
	} else if !path.IsAbs(b.To) {
		r.fail("backups.to", is(b.To, "which is not a place for backups"), "write a folder's whole path, or s3://BUCKET/PREFIX")
	} else if b.S3 != (S3{}) {
		r.fail("backups.to", is(b.To, "and endpoint, region, credentialsFile and caFile are for an object store"), "remove those, or write s3://BUCKET/PREFIX")
	}
}

func (r report) objectStore(b *Backups) {
	if _, _, err := b.SplitBucket(b.To); err != nil {
		r.fail("backups.to", err.Error(), "write s3://BUCKET/PREFIX; the server goes in endpoint, the region in region, and the login in credentialsFile")
	}
	if endpoint, err := url.Parse(b.Endpoint); b.Endpoint != "" &&
		(err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" || endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "") {
		r.fail("backups.endpoint", "is not the URL of a server", "write it as https://HOST or https://HOST:PORT, with no login and no bucket")
	}
	if !path.IsAbs(b.CredentialsFile) {
		r.fail("backups.credentialsFile", "is not the whole path of a file on the control planes", "name one in the format of ~/.aws/credentials; in a fleet, list it under files")
	}
	if b.CAFile != "" && !path.IsAbs(b.CAFile) {
		r.fail("backups.caFile", "is not the whole path of a file on the control planes", "write it from /")
	}
	if len(b.Recipients) == 0 && !b.Unencrypted {
		r.fail("backups.to", "is off the host, and whoever reads a backup owns the cluster", "add recipients to encrypt to; or accept that with unencrypted: true")
	}
}
