import pytest

from warm_crewai import HashingEmbedder, WarmError


@pytest.mark.parametrize(
    ("text", "vector"),
    [
        ("Hello, world! hello", [-0.301511, 0, 0.301511, 0, 0, 0, 0, -0.904534]),
        ("Größe_1 naïve", [0.894427, 0, 0, 0, 0, 0, 0.447214, 0]),
        ("", [1, 0, 0, 0, 0, 0, 0, 0]),
        ("?!", [1, 0, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_vectors_are_warms(text, vector):
    assert HashingEmbedder(8)([text]) == [pytest.approx(vector, abs=1e-6)]


def test_a_word_has_the_coordinate_and_sign_of_its_hash():
    expected = [0] * 384
    expected[int.from_bytes(bytes.fromhex("a7b6eda801e5347d"), "little") % 384] = -1
    assert HashingEmbedder()(["hello"]) == [expected]


@pytest.mark.parametrize("bigrams", [True, False])
def test_the_order_of_words_counts_only_with_bigrams(bigrams):
    one, other = HashingEmbedder(bigrams=bigrams)(["dog bites man", "man bites dog"])
    assert (one != other) == bigrams


def test_too_few_dimensions_and_a_bare_text_are_refused():
    with pytest.raises(WarmError, match="8 dimensions or more"):
        HashingEmbedder(7)
    with pytest.raises(TypeError, match="a list of texts"):
        HashingEmbedder()("hello")
