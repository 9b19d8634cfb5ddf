"""The two spellings of phonemes that published weights have learnt."""

# Stress, length and letters that ordinary spelling does not use. Not ə, ɛ, ɔ or ŋ: some do.
_IPA_ONLY = frozenset("ˈˌːɪʊɹʃʒʌɑɐɚɜɾʁᵻ")


def looks_like_ipa(text: str) -> bool:
    """Whether a transcript is phonemes, and not prose that quotes a few."""
    words = [word for word in text.split() if any(map(str.isalpha, word))]
    return 2 * sum(not _IPA_ONLY.isdisjoint(word) for word in words) > len(words)
