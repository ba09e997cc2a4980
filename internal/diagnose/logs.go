package diagnose

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// logLines is enough to reach an error that a usage text or a stack trace follows.
const logLines = 2000

var (
	klogLine = regexp.MustCompile(`^([IWEF])\d{4} [\d:.]+ +\d+ [^ \]]+\] (.*)$`)
	// klogError is the start of a structured line: "message" err="cause".
	klogError = regexp.MustCompile(`^("(?:[^"\\]|\\.)*") err=("(?:[^"\\]|\\.)*")`)
	// lastWords are what a program prints, outside its logger, as it gives up.
	lastWords = regexp.MustCompile(`^(?:Error: |error: |panic: |fatal error: |exec |flag provided but not defined|flag needs an argument|bad flag syntax|invalid (?:boolean )?value )`)
	// serviceManager matches systemd's own lines in a unit's journal.
	serviceManager = regexp.MustCompile(`^(?:\S+\.service: |(?:Started|Starting|Stopped|Stopping|Failed to start) )`)
	digits         = regexp.MustCompile(`\d+`)
)

// weight orders log lines by how likely they are to be why a program ended.
type weight int

const (
	routine weight = iota
	unformatted
	complaint
	fatal
)

// readLine strips a line of klog's or zap's wrapping.
func readLine(line string) (string, weight) {
	if match := klogLine.FindStringSubmatch(line); match != nil {
		return readKlog(match[1], match[2])
	}
	var entry struct{ Level, Msg, Error, Err string }
	if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &entry) == nil {
		text := withCause(entry.Msg, entry.Error+entry.Err)
		switch {
		case entry.Level == "fatal", entry.Level == "panic", entry.Msg == "command failed", entry.Msg == "failed to verify flags":
			return text, fatal
		case entry.Level != "info" && entry.Error+entry.Err != "", entry.Level == "error":
			return text, complaint
		}
		return text, routine
	}
	switch {
	case lastWords.MatchString(line):
		return strings.TrimPrefix(line, "Error: "), fatal
	case strings.TrimLeft(line, " \t") != line, line == "", serviceManager.MatchString(line), strings.HasPrefix(line, "Flag --"):
		return line, routine
	}
	return line, unformatted
}

func readKlog(level, text string) (string, weight) {
	gaveUp := level == "F" || strings.HasPrefix(text, `"command failed"`)
	if match := klogError.FindStringSubmatch(text); match != nil {
		text = withCause(unquote(match[1]), unquote(match[2]))
	}
	switch {
	case gaveUp:
		return text, fatal
	case level == "E":
		return text, complaint
	}
	return text, routine
}

func withCause(message, cause string) string {
	switch {
	case cause == "":
		return message
	case message == "command failed", message == "Error syncing pod, skipping":
		return cause
	}
	return message + ": " + cause
}

func unquote(quoted string) string {
	if text, err := strconv.Unquote(quoted); err == nil {
		return text
	}
	return quoted
}

// joinBlocks folds klog's values of several lines, err=< ... >, into the line that opens them.
func joinBlocks(lines []string) []string {
	var joined []string
	for i := 0; i < len(lines); i++ {
		head, opens := strings.CutSuffix(lines[i], " err=<")
		if !opens {
			joined = append(joined, lines[i])
			continue
		}
		var block []string
		for i++; i < len(lines) && !strings.HasPrefix(lines[i], " >"); i++ {
			block = append(block, strings.TrimSpace(lines[i]))
		}
		tail := ""
		if i < len(lines) {
			tail = strings.TrimPrefix(lines[i], " >")
		}
		joined = append(joined, head+" err="+strconv.Quote(strings.Join(block, " "))+tail)
	}
	return joined
}

// tellingLine picks the line of a log that says why the program ended, or else its latest complaint.
func tellingLine(lines []string) string {
	best, heaviest := "", routine
	for _, line := range slices.Backward(joinBlocks(lines)) {
		if text, w := readLine(line); w > heaviest {
			best, heaviest = text, w
		}
	}
	return shorten(best)
}

// shorten cuts off what some errors append, such as a dump of the whole configuration.
func shorten(text string) string {
	const limit = 700
	text, _, _ = strings.Cut(text, ", path: &TypeMeta{")
	if text = strings.Join(strings.Fields(text), " "); len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return text
}

// sameError compares two errors but for their times, ports and counts.
func sameError(a, b string) bool {
	return digits.ReplaceAllString(a, "") == digits.ReplaceAllString(b, "")
}
