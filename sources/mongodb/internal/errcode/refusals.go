package errcode

// These are the codes for a login that fails although no password is wrong.
const (
	UserNotFound         = 11
	MechanismUnavailable = 334
)

// NotImplemented reports whether the server lacks a command, an option or change streams as a whole.
func NotImplemented(err error) bool {
	switch Of(err) {
	case 59, // CommandNotFound
		115,   // CommandNotSupported
		238,   // NotImplemented
		303,   // Amazon DocumentDB's "Feature not supported"; MongoDB gives this code only to the driver's monitor
		40324, // an unknown stage of a pipeline
		40573: // no change streams
		return true
	}
	return false
}
