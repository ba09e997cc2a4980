package shelf

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	ini "gopkg.in/ini.v1"

	"slipway/internal/config"
	"slipway/internal/usertext"
)

// partSize is all that an upload holds in memory. With S3's 10,000 parts it allows for 80 GB.
const partSize = 8 << 20

type bucket struct {
	client       *minio.Client
	name, prefix string
}

func openBucket(place string, store config.S3, read func(string) ([]byte, error)) (Shelf, error) {
	endpoint, err := url.Parse(cmp.Or(store.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" {
		return nil, errors.New("the endpoint is not a URL such as https://HOST")
	}
	options := minio.Options{Secure: endpoint.Scheme != "http", Region: store.Region, MaxRetries: 3}
	if options.Creds, err = readCredentials(store.CredentialsFile, read); err != nil {
		return nil, err
	}
	transport, err := minio.DefaultTransport(options.Secure)
	if err != nil {
		return nil, err
	}
	if options.Transport = transport; store.CAFile != "" && options.Secure {
		ca, err := read(store.CAFile)
		if transport.TLSClientConfig.RootCAs = x509.NewCertPool(); err != nil || !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca) {
			return nil, cmp.Or(err, fmt.Errorf("%s holds no certificate", store.CAFile))
		}
	}
	var b bucket
	if b.name, b.prefix, err = store.SplitBucket(place); err != nil {
		return nil, fmt.Errorf("the place in the store %w; write s3://BUCKET/PREFIX, and name the server as the endpoint", err)
	}
	if b.prefix != "" {
		b.prefix += "/"
	}
	b.client, err = minio.New(endpoint.Host, &options)
	return b, err
}

// readCredentials goes by the file alone, and never asks a cloud's metadata service.
func readCredentials(file string, read func(string) ([]byte, error)) (*credentials.Credentials, error) {
	content, err := read(file)
	if err != nil {
		return nil, err
	}
	// A secret may hold # and ;, or end in a backslash.
	options := ini.LoadOptions{Insensitive: true, SpaceBeforeInlineComment: true, IgnoreContinuation: true}
	if profiles, err := ini.LoadSources(options, []byte(usertext.Decode(content))); err == nil { // its error may quote a key
		value := func(key string) string { return profiles.Section("default").Key(key).String() }
		if id, secret := value("aws_access_key_id"), value("aws_secret_access_key"); id != "" && secret != "" {
			return credentials.NewStaticV4(id, secret, value("aws_session_token")), nil
		}
	}
	return nil, fmt.Errorf("%s needs the lines [default], aws_access_key_id = ID and aws_secret_access_key = KEY", file)
}

func (b bucket) Place(name string) string { return config.S3Scheme + b.name + "/" + b.prefix + name }

// Put streams. An object appears only once its last part is there.
func (b bucket) Put(ctx context.Context, name string, fill func(io.Writer) error) error {
	b.sweep(ctx)
	reader, writer := io.Pipe()
	uploaded := make(chan error, 1)
	options := minio.PutObjectOptions{
		PartSize:             partSize,
		DisableContentSha256: true,
		// Google's store gets one request instead of parts, whose hash is not known when its headers are sent.
		SendContentMd5: !s3utils.IsGoogleEndpoint(*b.client.EndpointURL()),
	}
	go func() {
		_, err := b.client.PutObject(ctx, b.name, b.prefix+name, reader, -1, options)
		uploaded <- err
		_ = reader.CloseWithError(err)
	}()
	unfilled := fill(writer)
	select {
	case err := <-uploaded: // it ended first, so its error is the cause
		return fmt.Errorf("cannot upload %s: %w", b.Place(name), cmp.Or(err, unfilled))
	default:
	}
	if unfilled != nil {
		// With no cause of its own: the client would take io.ErrUnexpectedEOF for the end of the file.
		_ = writer.CloseWithError(errors.New("the backup was not completed"))
		<-uploaded
		return unfilled
	}
	_ = writer.Close()
	if err := <-uploaded; err != nil {
		return fmt.Errorf("cannot upload %s: %w", b.Place(name), err)
	}
	return nil
}

// sweep gives up old uploads that were cut off, whose parts the store would keep and charge for.
func (b bucket) sweep(ctx context.Context) {
	for upload := range b.client.ListIncompleteUploads(ctx, b.name, b.prefix, true) {
		if ownName.MatchString(strings.TrimPrefix(upload.Key, b.prefix)) && !upload.Initiated.IsZero() && time.Since(upload.Initiated) > 24*time.Hour {
			_ = b.client.RemoveIncompleteUpload(ctx, b.name, upload.Key) // the next backup tries again
		}
	}
}

func (b bucket) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	return b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
}

func (b bucket) Delete(ctx context.Context, name string) error {
	return b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
}

func (b bucket) Sizes(ctx context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, fmt.Errorf("cannot list %s: %w", b.Place(""), object.Err)
		}
		sizes[strings.TrimPrefix(object.Key, b.prefix)] = object.Size
	}
	return sizes, nil
}
