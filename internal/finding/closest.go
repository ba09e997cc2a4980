package finding

import "strings"

// Closest returns the known name that a word is most likely a misspelling of, or "" when none is near.
func Closest(word string, known []string) string {
	closest, least := "", min(3, len(word)/3)+1
	for _, name := range known {
		if max(len(word)-len(name), len(name)-len(word)) >= least {
			continue
		}
		if edits := editDistance(strings.ToLower(word), strings.ToLower(name)); edits < least {
			closest, least = name, edits
		}
	}
	return closest
}

// editDistance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func editDistance(a, b string) int {
	var beforeLast, last []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = last[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(last[j], row[j-1], last[j-1], beforeLast[j-2])
			default:
				row[j] = 1 + min(last[j], row[j-1], last[j-1])
			}
		}
		beforeLast, last = last, row
	}
	return last[len(b)]
}
