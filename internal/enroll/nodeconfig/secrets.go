package nodeconfig

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"iter"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// searchBudget bounds the bytes looked at in one config, over all layers of encoding.
	searchBudget = 2 * maxContents
	maxLayers    = 12
	// minBase64 is the length of the shortest password hash in base64.
	minBase64 = 40
)

// finding is what a search turned up. It is empty for nothing.
type finding string

const (
	privateKey   finding = "a private key"
	passwordHash finding = "a password hash"
	luksKey      finding = "a LUKS key"
	tooMuch      finding = "more than can be searched for secrets (128 MiB in all, or 12 layers of encoding)"
)

// Each pattern starts with a literal, which keeps it fast, and wants the secret
// itself, so that a script which only mentions one passes.
var (
	keyPatterns = patterns(
		`PRIVATE KEY( BLOCK)?-----?((\s|\\+[rn]|[A-Z][A-Za-z-]+: [^\n\\]*)*|(\s|\\+[rn]|["',])*[Mb])[A-Za-z0-9+/]{24}`,
		`Private-Lines: \d+\s`, // PuTTY
		`openssh-key-v1\x00`,
		`AGE-SECRET-KEY-1[0-9A-Z]{58}`,
		`rivate-?[Kk]ey *= *[A-Za-z0-9+/]{43}=`, // WireGuard
	)
	// A unit file doubles each dollar sign, and a script puts a backslash before it.
	hashPatterns = patterns(
		`\$(1|5|6|7|y|gy|apr1|md5|sha1|scrypt|argon2(i|d|id)|pbkdf2[a-z0-9-]*)([\\$]*\$[./A-Za-z0-9=,+_-]{1,100}){1,3}[\\$]*\$[./A-Za-z0-9+]{22}`,
		`\$2[abxy]?[\\$]*\$\d\d[\\$]*\$[./A-Za-z0-9]{53}`,
		`grub\.pbkdf2\.sha512\.\d+\.[0-9A-Fa-f]{16}`,
		`:[./A-Za-z0-9]{13}:\d*:\d*:\d*:\d*:\d*:\d*:(\r?\n|$)`, // DES, in a line of /etc/shadow
	)
	percentEscapes = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)
)

func patterns(sources ...string) (compiled []*regexp.Regexp) {
	for _, source := range sources {
		compiled = append(compiled, regexp.MustCompile(source))
	}
	return compiled
}

// search looks for secrets under layers of JSON, data URLs, base64 and gzip.
type search struct{ budget int }

// inField searches one string of a JSON document, which may be an Ignition config.
func (s *search) inField(pointer jsontext.Pointer, text string, layer int) finding {
	// Ignition matches the keys of a nested config in any case.
	name := strings.ToLower(string(pointer))
	s.budget -= len(name)
	switch {
	case strings.HasSuffix(name, "/passwordhash") && !isLocked(text):
		return passwordHash
	case strings.HasSuffix(name, "/keyfile/source") && hasDataScheme(text):
		return luksKey
	case hasDataScheme(text):
		if data, err := fromDataURL(text); err == nil {
			return s.in(data, layer+1)
		}
	}
	return s.in([]byte(text), layer+1)
}

// isLocked reports whether a password field only says that there is no password.
func isLocked(hash string) bool {
	return strings.Trim(hash, "!*") == "" || hash == "x" || hash == "!locked" || hash == "*LK*"
}

func (s *search) in(data []byte, layer int) finding {
	if s.budget -= len(data); s.budget < 0 || layer > maxLayers {
		return tooMuch
	}
	if bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		plain, err := gunzip(data, s.budget)
		if errors.Is(err, errTooLarge) {
			return tooMuch
		}
		if len(plain) > 0 {
			return s.in(plain, layer+1)
		}
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		if found := s.inJSON(data, layer); found != "" || jsontext.Value(data).IsValid(lenient()) {
			return found
		}
	}
	if found := inPlain(data); found != "" {
		return found
	}
	for run := range base64Runs(data) {
		if found := s.in(run, layer+1); found != "" {
			return found
		}
	}
	if bytes.Contains(data, []byte("data:")) && percentEscapes.Match(data) {
		return s.in(percentEscapes.ReplaceAllFunc(data, func(escape []byte) []byte {
			plain, _ := url.PathUnescape(string(escape))
			return []byte(plain)
		}), layer+1)
	}
	return ""
}

func (s *search) inJSON(data []byte, layer int) finding {
	// An object with both of these members is a private JSON web key.
	members := map[jsontext.Pointer]bool{}
	for pointer, text := range jsonStrings(data) {
		if name := pointer.LastToken(); name == "kty" || name == "d" {
			members[pointer] = true
			if parent := pointer.Parent(); members[parent.AppendToken("kty")] && members[parent.AppendToken("d")] {
				return privateKey
			}
		}
		if found := s.inField(pointer, text, layer); found != "" {
			return found
		}
	}
	return ""
}

func inPlain(data []byte) finding {
	for _, pattern := range keyPatterns {
		if pattern.Match(data) {
			return privateKey
		}
	}
	for _, pattern := range hashPatterns {
		if pattern.Match(data) {
			return passwordHash
		}
	}
	if bytes.HasPrefix(data, []byte{0x30}) {
		_, pkcs8 := x509.ParsePKCS8PrivateKey(data)
		_, pkcs1 := x509.ParsePKCS1PrivateKey(data)
		_, sec1 := x509.ParseECPrivateKey(data)
		if pkcs8 == nil || pkcs1 == nil || sec1 == nil {
			return privateKey
		}
	}
	return ""
}

func lenient() jsontext.Options {
	return json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// jsonStrings yields the string values of a JSON document as far as it is valid, each with its place.
func jsonStrings(data []byte) iter.Seq2[jsontext.Pointer, string] {
	return func(yield func(jsontext.Pointer, string) bool) {
		decoder := jsontext.NewDecoder(bytes.NewBuffer(data), lenient())
		for {
			token, err := decoder.ReadToken()
			if err != nil {
				return
			}
			container, length := decoder.StackIndex(decoder.StackDepth())
			if isName := container == '{' && length%2 == 1; token.Kind() == '"' && !isName {
				if text := token.String(); !yield(decoder.StackPointer(), text) {
					return
				}
			}
		}
	}
}

// base64Runs yields, decoded, each long stretch of base64, which may be wrapped and indented.
func base64Runs(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var run []byte
		flush := func() bool {
			text := run
			if run = run[:0]; len(text) < minBase64 {
				return true
			}
			// A word after the last line spoils only the end.
			if len(text)%4 == 1 {
				text = text[:len(text)-1]
			}
			decoded, _ := base64.RawStdEncoding.AppendDecode(nil, text)
			return yield(decoded)
		}
		wrapping, width := false, 0
		for _, c := range data {
			switch {
			case 'A' <= c && c <= 'Z' || 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '+' || c == '/':
				run, wrapping, width = append(run, c), false, width+1
			case (c == '\n' || c == '\r') && width >= minBase64 && width%4 == 0, wrapping && (c == '\n' || c == ' ' || c == '\t'):
				wrapping, width = true, 0
			default:
				if wrapping, width = false, 0; !flush() {
					return
				}
			}
		}
		flush()
	}
}
