package main

import "math/rand/v2"

const batchSize = 128

// corpus is a text, with a number for each character.
type corpus struct {
	tokens     []int32
	characters int // how many different ones
}

func newCorpus(text string) corpus {
	var tokens []int32
	numbers := map[rune]int32{}
	for _, r := range text {
		if _, known := numbers[r]; !known {
			numbers[r] = int32(len(numbers))
		}
		tokens = append(tokens, numbers[r])
	}
	return corpus{tokens, len(numbers)}
}

// batch draws passages of one length. It has every passage's first character, then every second one, and so on.
func (c corpus) batch(random *rand.Rand, length int) []int32 {
	tokens := make([]int32, length*batchSize)
	for passage := range batchSize {
		for at, token := range c.tokens[random.IntN(len(c.tokens)-length):][:length] {
			tokens[at*batchSize+passage] = token
		}
	}
	return tokens
}
