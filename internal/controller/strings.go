package controller

import "sync"

// Strings keeps one copy of text that many cached objects repeat. The zero value is ready.
type Strings struct {
	mu    sync.Mutex
	known map[string]string
	size  int
}

// maxSharedBytes bounds what Strings holds of text that no object has any more.
const maxSharedBytes = 4 << 20

func (s *Strings) share(text string) string {
	if known, ok := s.known[text]; ok {
		return known
	}
	if s.known == nil || s.size > maxSharedBytes {
		s.known, s.size = map[string]string{}, 0
	}
	const entryBytes = 48
	s.known[text] = text
	s.size += len(text) + entryBytes
	return text
}

// ShareMap gives an equal map made of shared text.
func ShareMap[V ~string](s *Strings, source map[string]V) map[string]V {
	if len(source) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	result := make(map[string]V, len(source))
	for key, value := range source {
		result[s.share(key)] = V(s.share(string(value)))
	}
	return result
}
