package offsets

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf16"
)

// decodeText returns UTF-8 without a byte order mark. Windows PowerShell redirects output as UTF-16.
func decodeText(data []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		if len(data)%2 != 0 {
			return nil, errors.New("the file starts as UTF-16 and ends in half a character; save it again")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	return bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))), nil
}
