// Package report prints the result of a scan.
package report

import (
	"encoding/json"
	"io"

	"nodemoat/internal/scan/finding"
)

// JSON writes the whole result.
func JSON(w io.Writer, result *finding.Result) error { return writeJSON(w, result) }

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
