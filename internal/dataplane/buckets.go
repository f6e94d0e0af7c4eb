package dataplane

// HashBuckets is the number of buckets into which a node's rules hash clients. Changing it moves
// clients during an upgrade.
const HashBuckets = 256

// RandomBucketCounts are the numbers of buckets among which the rules can pick at random.
var RandomBucketCounts = [...]int{12, 120, 2400}

// RandomBuckets gives the fewest buckets that spread new flows evenly, to within a tenth, over that many pods.
func RandomBuckets(pods int) (count int) {
	for _, count = range RandomBucketCounts {
		if count%pods == 0 || pods*10 <= count {
			break
		}
	}
	return count
}
