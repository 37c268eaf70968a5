from gridmedian.cli.demo import STORMS


def test_the_demo_shows_what_the_file_command_does_and_ends_with_a_picture(gridmedian, tmp_path):
    demo = gridmedian("demo --seconds 1 --plot", tmp_path / "storms.png")
    direct = gridmedian("cluster", STORMS, "--geo lat,lon --time time -k 5 --window 5y --step 1y --certify")

    def finals(ran):
        return [table for table in ran.out.split("\n\n") if table and "not final" not in table]

    assert demo.status == 0
    assert "The live page is at http://127.0.0.1:" in demo.err
    assert len(finals(demo)) == 47
    assert finals(demo) == finals(direct)
    assert (tmp_path / "storms.png").stat().st_size > 50_000
