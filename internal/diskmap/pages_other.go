//go:build !linux

package diskmap

import bolt "go.etcd.io/bbolt"

// releasePages leaves it to the kernel to take back the pages of the file that bbolt has read.
func releasePages(*bolt.DB) {}
