package diskmap

import (
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// releasePages takes the file's pages out of the process's resident memory. bbolt maps the whole file, and
// every page that it has read would count otherwise. They stay in the kernel's cache while there is room.
func releasePages(db *bolt.DB) {
	// The mapping is shared and read-only, so nothing is lost, and a failure only leaves the pages resident.
	_ = db.View(func(tx *bolt.Tx) error {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, db.Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
		return nil
	})
}
