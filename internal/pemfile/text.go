// Package pemfile reads certificates and keys in any form that people save them.
// Unlike the standard library it skips nothing that is damaged.
package pemfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the most that a Secret holds, four times over.
const MaxBytes = 4 << 20

// Read gives a file's bytes as they are.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, MaxBytes>>20)
	}
	return data, err
}

// Tidy gives UTF-8 with plain line ends and no blanks around a line.
func Tidy(data []byte) string {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	var text strings.Builder
	// Files that were joined have a byte order mark in the middle.
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "", "\x1a", "").Replace(string(data))) {
		text.WriteString(strings.TrimSpace(line) + "\n")
	}
	return text.String()
}
