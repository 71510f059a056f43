//go:build !node

package server

import "testing"

func runTests(m *testing.M) int { return m.Run() }
