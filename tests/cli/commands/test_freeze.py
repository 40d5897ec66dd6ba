import tfc
from tests.support import Case


def test_freeze(cli):
    case = Case("mlnet_cifar_ckpt")
    done = cli("freeze", case.path, "frozen.pb", "--outputs", "Output")
    assert done.code == 0 and "Input (float32" in done.out
    case.check([tfc.load("frozen.pb")(*case.feed_values().values())])
    assert cli("freeze", "frozen.pb", "./frozen.pb").failed_with("the model itself")
    assert cli("freeze", "frozen.pb", ".").failed_with("folder")
