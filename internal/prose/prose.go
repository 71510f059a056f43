// Package prose words counts and lists, and keeps users' text from acting on a terminal.
package prose

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Count is "1 node" or "2 nodes".
func Count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "x"):
		noun += "es"
	case strings.HasSuffix(noun, "cy"), strings.HasSuffix(noun, "ry"):
		noun = strings.TrimSuffix(noun, "y") + "ies"
	default:
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// List is "a, b and c".
func List(items []string) string { return join(items, " and ") }

// Either is "a, b or c".
func Either(items []string) string { return join(items, " or ") }

func join(items []string, last string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + last + items[len(items)-1]
}

// Some is List for up to limit items, and "a, b and 3 more" beyond.
func Some(items []string, limit int) string {
	if len(items) <= limit {
		return List(items)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
}

// Printable escapes every character that is not visible text, newlines included.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Cut shortens text to about a limit of bytes, and marks that it did.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

// Clip keeps text that someone else chose within what an Event or a condition may hold.
func Clip(text string) string { return Cut(Printable(text), 1000) }
