package attest

import (
	"fmt"
	"strings"
	"time"

	"nodemoat/internal/prose"
)

const (
	// MaxEvidenceBytes leaves room for base64 and a CSR in one request to the join server.
	MaxEvidenceBytes = 32 << 10
	// MaxChallengeBytes bounds what goes back to the machine.
	MaxChallengeBytes = 8 << 10

	maxTextBytes = 768
)

// Refuse gives a refusal that is safe to show, though it may quote a stranger.
func Refuse(format string, args ...any) Verdict {
	return Verdict{Refusal: Excerpt(fmt.Sprintf(format, args...))}
}

// Excerpt makes someone else's text printable and short.
func Excerpt(text string) string {
	return prose.Cut(prose.Printable(strings.TrimSpace(text)), maxTextBytes)
}

// Clock words a time in a refusal.
func Clock(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Guard runs a check of a stranger's evidence. It refuses evidence that is
// absent or too large, or on which a parser panics.
func Guard(evidence []byte, check func() (Verdict, error)) (verdict Verdict, err error) {
	switch {
	case len(evidence) == 0:
		return Refuse("the machine sent no evidence"), nil
	case len(evidence) > MaxEvidenceBytes:
		return Refuse("the evidence has %d bytes, and the limit is %d", len(evidence), MaxEvidenceBytes), nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			verdict, err = Refuse("the evidence is malformed: %v", cause), nil
		}
	}()
	return check()
}

// Field is one fact about a machine, as its evidence and its identity have it.
type Field struct{ Name, Proven, Wanted string }

// Differences words the fields that differ, or is empty. A field with nothing wanted always agrees.
func Differences(fields ...Field) string {
	var differences []string
	for _, f := range fields {
		if f.Wanted != "" && f.Proven != f.Wanted {
			differences = append(differences, fmt.Sprintf("%s is %q, not %q", f.Name, f.Proven, f.Wanted))
		}
	}
	return strings.Join(differences, "; ")
}
