package config

import (
	"strings"
	"unicode"
)

// longestName bounds the words that get a suggestion.
const longestName = 100

// fold drops the differences of case and punctuation between, say, max-pods and maxPods.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// Nearest returns the candidate that a misspelt word most resembles, or "" when none is close.
func Nearest(word string, candidates []string) string {
	if len(word) > longestName {
		return ""
	}
	word = fold(word)
	best, limit := "", min(len(word)/4+1, 4)
	for _, candidate := range candidates {
		if d := distance(word, fold(candidate)); d <= limit && d < len(word) {
			best, limit = candidate, d-1
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	table := make([][]int, len(a)+1)
	for i := range table {
		table[i] = make([]int, len(b)+1)
		for j := range table[i] {
			switch {
			case i == 0 || j == 0:
				table[i][j] = i + j
			case a[i-1] == b[j-1]:
				table[i][j] = table[i-1][j-1]
			default:
				table[i][j] = 1 + min(table[i-1][j], table[i][j-1], table[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					table[i][j] = min(table[i][j], table[i-2][j-2]+1)
				}
			}
		}
	}
	return table[len(a)][len(b)]
}
