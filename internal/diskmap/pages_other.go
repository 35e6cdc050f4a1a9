//go:build !linux

package diskmap

import bolt "go.etcd.io/bbolt"

// releasePages does nothing on this system. The kernel reclaims the file's pages when it needs the memory.
func releasePages(*bolt.DB) {}
