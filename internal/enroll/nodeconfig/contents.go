package nodeconfig

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const (
	// maxContents bounds the inline contents of one config, or of one machine's, once decompressed.
	maxContents = 64 << 20
	// maxFaultyContents bounds the work on faulty ones, whose size is not counted.
	maxFaultyContents = 16
)

var errTooLarge = fmt.Errorf("the inline contents come to more than %d MiB", maxContents>>20)

// Contents returns the bytes of an inline resource, decompressed and verified.
func Contents(resource types.Resource) ([]byte, error) {
	source := ptr.Deref(resource.Source, "")
	if source == "" {
		return nil, nil
	}
	data, err := fromDataURL(source)
	if err != nil {
		return nil, err
	}
	if ptr.Deref(resource.Compression, "") == "gzip" {
		if data, err = gunzip(data, maxContents); errors.Is(err, errTooLarge) {
			return nil, err
		} else if err != nil {
			return nil, errors.New("compression says gzip, but the source is not a whole gzip stream")
		}
	}
	if hash := resource.Verification.Hash; hash != nil && !hasHash(data, *hash) {
		return nil, errors.New("the contents, once decompressed, do not have the hash under verification")
	}
	return data, nil
}

func fromDataURL(source string) ([]byte, error) {
	// Ignition decodes the URL as Go prints it again.
	if parsed, err := url.Parse(source); err == nil {
		if decoded, err := dataurl.DecodeString(parsed.String()); err == nil {
			return decoded.Data, nil
		}
	}
	return nil, errors.New("must be a well-formed data URL")
}

// gunzip returns what it could read even when it fails.
func gunzip(data []byte, limit int) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	if len(plain) > limit {
		return nil, errTooLarge
	}
	return plain, err
}

func hasHash(data []byte, hash string) bool {
	function, want, _ := strings.Cut(hash, "-")
	if function == "sha256" {
		sum := sha256.Sum256(data)
		return strings.EqualFold(want, hex.EncodeToString(sum[:]))
	}
	sum := sha512.Sum512(data)
	return strings.EqualFold(want, hex.EncodeToString(sum[:]))
}

func isInline(resource types.Resource) bool {
	source := ptr.Deref(resource.Source, "")
	return source == "" || hasDataScheme(source)
}

func hasDataScheme(text string) bool { return strings.EqualFold(text[:min(len(text), 5)], "data:") }

// fileResources yields the contents and appends of every file, each with the path of its source.
func fileResources(at *field.Path, config types.Config) iter.Seq2[*field.Path, types.Resource] {
	return func(yield func(*field.Path, types.Resource) bool) {
		for i, file := range config.Storage.Files {
			at := at.Child("storage", "files").Index(i)
			if !yield(at.Child("contents", "source"), file.Contents) {
				return
			}
			for j, resource := range file.Append {
				if !yield(at.Child("append").Index(j).Child("source"), resource) {
					return
				}
			}
		}
	}
}

// checkContents finds now the inline files that would fail on the machine.
func checkContents(at *field.Path, config types.Config) (errs field.ErrorList) {
	total := 0
	for at, resource := range fileResources(at, config) {
		if !isInline(resource) {
			continue
		}
		data, err := Contents(resource)
		if total += len(data); total > maxContents || errors.Is(err, errTooLarge) {
			return append(errs, invalid(at, errTooLarge.Error()))
		}
		if err != nil {
			if errs = append(errs, invalid(at, err.Error())); len(errs) == maxFaultyContents {
				break
			}
		}
	}
	return errs
}
