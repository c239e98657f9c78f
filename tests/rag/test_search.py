import numpy as np
import pytest

from benchmarks.rag.datasets import load, ndcg
from retinue import ConfigurationError
from retinue.rag import (
    CrossEncoder,
    Diverse,
    Document,
    HyDE,
    Keyword,
    KnowledgeBase,
    LocalEmbedder,
    MultiQuery,
    ParentDocument,
    Rerank,
    SentenceChunker,
)
from retinue.rag.indexes.vectors import VectorTable, quantised
from retinue.testing import ScriptedModel
from tests.rag.support import WordEmbedder, ids

# Each query has its word in another form, or inside unspaced text.
LANGUAGES = {
    "退款": "我们的退款政策是三十天。",
    "猫": "私は猫が好きです。",
    "환불": "환불은 삼십일 이내에 가능합니다.",
    "คืนเงิน": "นโยบายการคืนเงินภายในสามสิบวัน",
    "كتاب": "قرأتُ الْكِتَابَ أمس",
    "ISPARTA kitap": "Isparta'daki kitaplarımızı sattık.",
    "istanbul": "İSTANBUL",
    "возвраты": "Условия ВОЗВРАТА товара",
    "πολιτικη": "Οι πολιτικές μας",
    "हिन्दी": "यह हिन्दी में है",
    "strasse": "Die Straße",
    "ｒｅｆｕｎｄ": "Reﬁned refunds",
    "user name": "getUserName()",
    "the who": "The Who",
}


async def test_any_script_without_a_setting():
    kb = KnowledgeBase(embedder=None)
    await kb.add(Document(query, text) for query, text in LANGUAGES.items())
    for query in LANGUAGES:
        assert ids(await kb.search(query)) == [query]


@pytest.mark.parametrize("name, goal", [("scifact", 0.68), ("xquad/en", 0.93), ("xquad/zh", 0.93)])
async def test_keyword_quality(shared_data, name, goal):
    corpus, queries = load(shared_data / name)
    kb = KnowledgeBase(embedder=None)
    await kb.add(Document(*item) for item in corpus.items())
    scores = [ndcg(ids(await kb.search(query)), relevant) for query, relevant in queries]
    assert np.mean(scores) >= goal


async def test_postgres_ranks_as_the_embedded_index_does(postgres_url):
    documents = [
        Document(str(n), "tea " * (n % 5) + "milk " * (n % 3) + "x " * n) for n in range(25)
    ]
    rankings = []
    for location in (None, postgres_url):
        async with KnowledgeBase(location, embedder=None) as kb:
            await kb.add(documents)
            rankings.append(ids(await kb.search("tea milk", 5)))
    assert rankings[0] == rankings[1]


def test_the_shortlist_finds_neighbours_that_share_a_direction(monkeypatch):
    monkeypatch.setattr("retinue.rag.indexes.vectors.EXACT_ROWS", 100)
    monkeypatch.setattr("retinue.rag.indexes.vectors._SHORTLIST", 100)
    chance = np.random.default_rng(0)
    rows = chance.normal(size=(5_000, 20)) @ chance.normal(size=(20, 300)) + 15
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    table = VectorTable(300)
    table.extend([(0, quantised(rows[20:]).tobytes())], rows.size)
    found = 0
    for query in rows[:20]:
        exact = np.argsort(-(rows[20:] @ query))[:10]
        found += len({key for key, _ in table.nearest(query, 10, None)} & set(exact))
    assert found >= 180


@pytest.mark.parametrize("embedder", [None, WordEmbedder()])
async def test_diversity_passes_over_copies(embedder):
    kb = KnowledgeBase(embedder=embedder)
    await kb.add(
        [
            Document("a", "tea is green"),
            Document("b", "tea is green"),
            Document("c", "tea grows on hills"),
        ]
    )
    assert ids(await kb.search("tea", 2, strategy=Keyword())) == ["a", "b"]
    assert ids(await kb.search("tea", 2, strategy=Diverse(Keyword()))) == ["a", "c"]


async def test_models_reword_and_strategies_compose():
    kb = KnowledgeBase(embedder=None)
    await kb.add(
        [Document("a", "refund"), Document("b", "reimbursement rules"), Document("c", "1")]
    )
    model = ScriptedModel(then=lambda request: "1. refund\n2. reimbursement")
    assert ids(await kb.search("money back", strategy=MultiQuery(model))) == ["a", "b"]
    longest = Rerank(
        HyDE(ScriptedModel(then=lambda request: "A refund or reimbursement.")),
        lambda query, texts: list(map(len, texts)),
    )
    assert ids(await kb.search("money back", 1, strategy=ParentDocument(longest))) == ["b"]
    with pytest.raises(ConfigurationError, match="needs a KnowledgeBase with an embedder"):
        await kb.search("refund", strategy="vector")


async def test_parents_are_whole_or_a_window():
    text = "\n".join(f"Line {n} is here." for n in range(20))
    kb = KnowledgeBase(embedder=None, chunker=SentenceChunker(12, overlap=6))
    await kb.add(Document("d", text))
    [whole] = await kb.search("here", strategy="parent")
    assert (whole.text, whole.line) == (text, 1)
    [window] = await kb.search("10", strategy=ParentDocument(tokens=40))
    assert window.text in text
    assert "Line 9 is here.\nLine 10 is here.\nLine 11" in window.text
    assert len(window.text) < len(text) / 2


@pytest.mark.model
async def test_the_local_models():
    kb = KnowledgeBase()
    await kb.add(
        [
            Document("money", "Customers are reimbursed within thirty days."),
            Document("hours", "The shop opens at nine."),
            Document("zh", "商店九点开门。"),
        ]
    )
    for strategy in ("hybrid", "vector", "rerank"):
        assert ids(await kb.search("Can I get a refund?", 1, strategy=strategy)) == ["money"]
    assert ids(await kb.search("开门")) == ["zh"]
    # The example on the model's card, with the scores that it prints.
    passages = [
        "Berlin had a population of 3,520,031 registered inhabitants "
        "in an area of 891.82 square kilometers.",
        "Berlin is well known for its museums.",
    ]
    scores = await CrossEncoder()("How many people live in Berlin?", passages)
    assert scores == pytest.approx([8.607, -4.320], abs=0.02)


@pytest.mark.parametrize(
    ("query", "wanted", "other"),
    [
        ("ילדים", "הילדים הלכו", "עיר הבירה"),
        ("বাংলাদেশ", "বাংলাদেশের রাজধানী", "ঢাকা"),
        ("தமிழ்நாடு", "தமிழ்நாட்டின் தலைநகரம்", "சென்னை"),
        ("علي", "علی", "کتاب"),
        ("học sinh", "các học sinh mới", "sinh học"),
    ],
)
async def test_words_are_found_inside_their_affixes_and_across_syllables(query, wanted, other):
    kb = KnowledgeBase(embedder=None)
    await kb.add([Document("other", other), Document("wanted", wanted)])
    assert (await kb.search(query))[0].text == wanted


async def test_the_english_model_does_not_rank_another_language():
    embedder = WordEmbedder()
    embedder.understands = LocalEmbedder().understands
    kb = KnowledgeBase(embedder=embedder)
    await kb.add(Document("de", "Die Frist für eine Kündigung beträgt drei Monate. " * 4))
    assert await kb.search("Welche Frist?") == await kb.search("Welche Frist?", strategy="keyword")
    assert ids(await kb.search("notice")) == ["de"]


def test_a_diversity_that_would_put_the_worst_first_is_refused():
    with pytest.raises(ConfigurationError, match="between 0 and 1"):
        Diverse(diversity=30)
