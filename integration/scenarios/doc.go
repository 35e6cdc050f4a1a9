// Package scenarios holds the tests that run tidemark, as a binary and as a library, against real
// servers. It exports nothing.
package scenarios
