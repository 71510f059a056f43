package aws

import (
	"bytes"
	"errors"
)

// maxDepth is well above what a signed document needs.
const maxDepth = 24

// skipBER gives what follows one element, whose parts must lie within it. The PKCS #7
// library reads overlapping parts twice, so that a few hundred bytes could fill memory.
func skipBER(data []byte, depth int) ([]byte, error) {
	const constructed, longTag, indefinite = 0x20, 0x1f, 0x80
	malformed := errors.New("it is not well-formed BER")
	if depth > maxDepth || len(data) < 2 || data[0] == 0 || data[0]&longTag == longTag {
		return nil, malformed
	}
	hasParts, length, data := data[0]&constructed != 0, int(data[1]), data[2:]
	var err error
	if length == indefinite && hasParts {
		for {
			if data, err = skipBER(data, depth+1); err != nil {
				return nil, err
			}
			if rest, ends := bytes.CutPrefix(data, []byte{0, 0}); ends {
				return rest, nil
			}
		}
	}
	if length >= indefinite {
		size := length - indefinite
		if size < 1 || size > min(2, len(data)) {
			return nil, malformed
		}
		length = 0
		for _, b := range data[:size] {
			length = length<<8 | int(b)
		}
		data = data[size:]
	}
	if length > len(data) {
		return nil, malformed
	}
	for parts := data[:length]; hasParts && len(parts) > 0; {
		if parts, err = skipBER(parts, depth+1); err != nil {
			return nil, err
		}
	}
	return data[length:], nil
}
