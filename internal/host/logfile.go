package host

import (
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// LastLines returns up to count non-empty lines from the end of a log file, oldest first.
func LastLines(path string, count int) ([]string, error) {
	const window = 256 << 10
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	start := max(0, info.Size()-window)
	content, err := io.ReadAll(io.NewSectionReader(file, start, window))
	if err != nil {
		return nil, err
	}
	lines := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' || r == '\r' })
	if start > 0 && len(lines) > 1 {
		lines = lines[1:] // the window began inside it
	}
	return lines[max(0, len(lines)-count):], nil
}

// newestFile picks the file written last, or "" when none exists.
func newestFile(paths ...string) (newest string) {
	var written time.Time
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.ModTime().After(written) {
			newest, written = path, info.ModTime()
		}
	}
	return newest
}

// logFileSince reads a log that earlier runs wrote to as well, so that their errors are not blamed on this one.
func logFileSince(path string, since time.Time) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	info, err := os.Stat(path)
	// File times come from a coarser clock than ours.
	if err != nil || info.ModTime().Before(since.Add(-20*time.Millisecond)) {
		return nil, err
	}
	lines, err := LastLines(path, logLines)
	if err != nil {
		return nil, err
	}
	for i, line := range slices.Backward(lines) {
		if stamp, ok := klogTime(line, info.ModTime()); ok && stamp.Before(since) {
			return lines[i+1:], nil
		}
	}
	return lines, nil
}

// klogTime reads a header such as "E1225 07:12:26.123456", which has no year.
func klogTime(line string, lastWrite time.Time) (time.Time, bool) {
	const format = "0102 15:04:05.000000"
	if len(line) <= len(format) || !strings.ContainsAny(line[:1], "IWEF") {
		return time.Time{}, false
	}
	t, err := time.Parse(format, line[1:1+len(format)])
	if err != nil {
		return time.Time{}, false
	}
	stamp := time.Date(lastWrite.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), lastWrite.Location())
	if stamp.After(lastWrite.Add(24 * time.Hour)) {
		stamp = stamp.AddDate(-1, 0, 0)
	}
	return stamp, true
}
